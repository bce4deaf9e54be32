/* The runtime of dynops' C interface: memory, streams and tensors, on the CPU.
 *
 * It is compatible in source only. The numbers behind its constants are its own.
 * Any function may be called from any thread. After a failure, see aclGetRecentErrMsg.
 */
#ifndef DYNOPS_ACL_H
#define DYNOPS_ACL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int aclError;
typedef int aclnnStatus;

#define ACL_SUCCESS 0
#define ACLNN_SUCCESS 0
#define DYNOPS_ERR_NO_PYTHON 100000       /* Python or dynops cannot be started */
#define DYNOPS_ERR_NOT_INITIALIZED 100001 /* before aclInit, or after aclFinalize */
#define DYNOPS_ERR_INITIALIZED 100002     /* a second aclInit */
#define DYNOPS_ERR_BAD_POINTER 100003     /* freed, foreign, too small, or of the wrong kind */
#define DYNOPS_ERR_BAD_HANDLE 100004      /* a destroyed tensor or stream, or a spent executor */
#define DYNOPS_ERR_IN_USE 100005          /* by work that has not been synchronised */
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002
#define DYNOPS_ERR_OUT_OF_MEMORY 361001
#define DYNOPS_ERR_KERNEL 561000 /* a kernel cannot be compiled, or failed */

typedef enum aclDataType {
    ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_DOUBLE, ACL_COMPLEX64, ACL_COMPLEX128, ACL_BOOL,
    ACL_INT8, ACL_INT16, ACL_INT32, ACL_INT64, ACL_UINT8, ACL_UINT16, ACL_UINT32, ACL_UINT64
} aclDataType;

typedef enum aclFormat {
    ACL_FORMAT_ND, ACL_FORMAT_NCHW, ACL_FORMAT_NHWC, ACL_FORMAT_NC1HWC0
} aclFormat;

/* Each gives the same memory. */
typedef enum aclrtMemMallocPolicy {
    ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY
} aclrtMemMallocPolicy;

typedef enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE
} aclrtMemcpyKind;

typedef void *aclrtStream; /* NULL is the default stream */
typedef struct aclTensor aclTensor;
typedef struct aclOpExecutor aclOpExecutor;

/* Starts Python, unless the process has it already. The configuration is not read. */
aclError aclInit(const char *configPath);
/* Waits for all work and releases everything. What was left over is listed on stderr. */
aclError aclFinalize(void);
/* The calling thread's latest failure, or "". It is valid until that thread's next one. */
const char *aclGetRecentErrMsg(void);

/* There is one device, number 0. Resetting it waits for all work. */
aclError aclrtSetDevice(int32_t deviceId);
aclError aclrtResetDevice(int32_t deviceId);

aclError aclrtCreateStream(aclrtStream *stream);
/* Returns the first failure of the stream's work. What was queued after that was skipped. */
aclError aclrtSynchronizeStream(aclrtStream stream);
/* Synchronises first. */
aclError aclrtDestroyStream(aclrtStream stream);

aclError aclrtMalloc(void **devicePointer, size_t size, aclrtMemMallocPolicy policy);
aclError aclrtFree(void *devicePointer);
/* Host memory whose bounds and lifetime are checked, as those of device memory are. */
aclError aclrtMallocHost(void **hostPointer, size_t size);
aclError aclrtFreeHost(void *hostPointer);

/* These two wait for queued work that uses the same allocations. */
aclError aclrtMemcpy(void *target, size_t capacity, const void *source, size_t count,
                     aclrtMemcpyKind kind);
aclError aclrtMemset(void *target, size_t capacity, int32_t value, size_t count);
/* In order on the stream. Host memory must stay valid until that is synchronised. */
aclError aclrtMemcpyAsync(void *target, size_t capacity, const void *source, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream);

/* Strides and the offset count elements; NULL strides are those of C order. It returns NULL for a
 * malformed description. The memory behind `data` is checked by each operator that uses it. */
aclTensor *aclCreateTensor(const int64_t *viewShape, uint64_t viewRank, aclDataType dataType,
                           const int64_t *strides, int64_t offset, aclFormat format,
                           const int64_t *storageShape, uint64_t storageRank, void *data);
aclnnStatus aclDestroyTensor(const aclTensor *tensor);

/* A launch spends its executor. This is for one that will never be launched. */
aclnnStatus dynopsDestroyExecutor(aclOpExecutor *executor);

/* For generated headers only: a call of `function`, with each argument as a 64-bit word. */
int dynopsCall(const char *function, const char *source, const int64_t *words, int count);

static inline int64_t dynopsBits(double number)
{
    int64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

#ifdef __cplusplus
}
#endif
#endif
