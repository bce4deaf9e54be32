/* The calls of CUDA's driver that Triton makes. A module is PTX, and device memory is the host's. */
#include <stdio.h>

#include "cuda.h"
#include "machine.h"

enum { DRIVER_VERSION = 13020, LARGEST_BLOCK_SIDE = 256, DESCRIPTOR_ALIGNMENT = 16 };

/* Python sets these. `load_ptx` returns NULL after it has written `fault`. */
const Kernel *(*load_ptx)(const char *ptx);
struct { int architecture, multiprocessors, shared_bytes; } devices[2];

/* A context is its device's index plus 1. As in CUDA, a new thread has none. */
static _Thread_local CUcontext context;

static CUresult refuse(CUresult code, const char *why) {
    snprintf(fault, sizeof fault, "%s", why);
    return code;
}

static CUresult without_context(void) {
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "invalid device context");
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    *text = fault;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *ptx) {
    if (!context) return without_context();
    *module = (CUmodule)load_ptx(ptx);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
    const Kernel *kernel = (const Kernel *)function;
    if (!context) return without_context();
    if (config->blockDimX % LANES || config->blockDimX > MOST_WARPS * LANES)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a program must have up to 32 whole warps");
    for (int n = 0; n < kernel->parameter_count; n++) {
        Parameter parameter = kernel->parameters[n];
        memcpy(kernel->constants + parameter.offset, arguments[n], parameter.size);
    }
    launch = (Launch){
        .kernel = kernel,
        .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .warp_count = config->blockDimX / LANES,
        .shared_bytes = config->sharedMemBytes,
    };
    return run_launch() ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

static uint32_t bytes_of(CUtensorMapDataType type) {
    switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 8;
    default: return 4;
    }
}

/* The rules that cuda.h states for a descriptor. */
static bool is_valid(const TensorMap *map) {
    uint32_t row_bytes = map->block[0] * map->element_bytes;
    bool holds = map->start && (map->start | row_bytes) % DESCRIPTOR_ALIGNMENT == 0;
    holds &= map->swizzle_bytes == DESCRIPTOR_ALIGNMENT || row_bytes <= map->swizzle_bytes;
    for (uint32_t axis = 0; axis < map->rank; axis++) {
        uint64_t stride = map->strides[axis];
        holds &= map->shape[axis] && map->block[axis] && map->block[axis] <= LARGEST_BLOCK_SIDE;
        holds &= axis == 0 || (stride % DESCRIPTOR_ALIGNMENT == 0 && stride >> 40 == 0);
    }
    return holds;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *target, CUtensorMapDataType type, cuuint32_t rank,
                                void *start, const cuuint64_t *shape, const cuuint64_t *strides,
                                const cuuint32_t *block, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if (!context) return without_context();
    if (interleave || fill) return refuse(CUDA_ERROR_NOT_SUPPORTED, "unknown kind of descriptor");
    TensorMap map = {(uintptr_t)start, .rank = rank, .element_bytes = bytes_of(type),
                     .swizzle_bytes = DESCRIPTOR_ALIGNMENT << swizzle};
    for (uint32_t axis = 0; axis < rank; axis++) {
        map.shape[axis] = shape[axis];
        map.block[axis] = block[axis];
        map.strides[axis] = axis ? strides[axis - 1] : map.element_bytes;
    }
    memcpy(target, &map, sizeof map);
    return is_valid(&map) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_VALUE, "invalid descriptor");
}

static int attribute_of(CUdevice device, CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return devices[device].architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return devices[device].architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return devices[device].multiprocessors;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return LANES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return devices[device].shared_bytes;
    default: return 0;
    }
}

/* Calls that cannot fail. */
#define SUCCEEDS(name, parameters, statement) \
    CUresult name parameters { statement; return CUDA_SUCCESS; }

SUCCEEDS(cuDriverGetVersion, (int *version), *version = DRIVER_VERSION)
SUCCEEDS(cuDeviceGet, (CUdevice *device, int index), *device = index)
SUCCEEDS(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device),
         *value = attribute_of(device, attribute))
SUCCEEDS(cuDevicePrimaryCtxRetain, (CUcontext *found, CUdevice device),
         *found = (CUcontext)(intptr_t)(device + 1))
SUCCEEDS(cuCtxGetCurrent, (CUcontext *found), *found = context)
SUCCEEDS(cuCtxSetCurrent, (CUcontext given), context = given)
SUCCEEDS(cuCtxGetDevice, (CUdevice *device), *device = (intptr_t)context - 1)
SUCCEEDS(cuCtxGetLimit, (size_t *value, CUlimit limit), *value = 0)
SUCCEEDS(cuCtxSetLimit, (CUlimit limit, size_t value), )
SUCCEEDS(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name),
         *function = (CUfunction)module)
SUCCEEDS(cuModuleUnload, (CUmodule module), )
SUCCEEDS(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function),
         *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? MOST_WARPS * LANES : 0)
SUCCEEDS(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value), )
SUCCEEDS(cuFuncSetCacheConfig, (CUfunction function, CUfunc_cache config), )
SUCCEEDS(cuPointerGetAttribute, (void *value, CUpointer_attribute attribute, CUdeviceptr pointer),
         *(CUdeviceptr *)value = pointer)
SUCCEEDS(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status),
         *status = CU_STREAM_CAPTURE_STATUS_NONE)
