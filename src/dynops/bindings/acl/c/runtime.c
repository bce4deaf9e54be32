/* The functions of acl.h that only pass their arguments on. */
#include "acl/acl.h"

#define P(pointer) ((int64_t)(intptr_t)(pointer))
#define N(number) ((int64_t)(number))
#define PASS(...) \
    dynopsCall(__func__, NULL, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / 8)

aclError aclFinalize(void) { return dynopsCall(__func__, NULL, NULL, 0); }
aclError aclrtSetDevice(int32_t deviceId) { return PASS(deviceId); }
aclError aclrtResetDevice(int32_t deviceId) { return PASS(deviceId); }
aclError aclrtCreateStream(aclrtStream *stream) { return PASS(P(stream)); }
aclError aclrtSynchronizeStream(aclrtStream stream) { return PASS(P(stream)); }
aclError aclrtDestroyStream(aclrtStream stream) { return PASS(P(stream)); }
aclError aclrtFree(void *pointer) { return PASS(P(pointer)); }
aclError aclrtMallocHost(void **pointer, size_t size) { return PASS(P(pointer), N(size)); }
aclError aclrtFreeHost(void *pointer) { return PASS(P(pointer)); }
aclnnStatus aclDestroyTensor(const aclTensor *tensor) { return PASS(P(tensor)); }
aclnnStatus dynopsDestroyExecutor(aclOpExecutor *executor) { return PASS(P(executor)); }

aclError aclrtMalloc(void **pointer, size_t size, aclrtMemMallocPolicy policy)
{
    (void)policy;
    return PASS(P(pointer), N(size));
}

aclError aclrtMemset(void *target, size_t capacity, int32_t value, size_t count)
{
    return PASS(P(target), N(capacity), value, N(count));
}

aclError aclrtMemcpy(void *target, size_t capacity, const void *source, size_t count,
                     aclrtMemcpyKind kind)
{
    return PASS(P(target), N(capacity), P(source), N(count), kind);
}

aclError aclrtMemcpyAsync(void *target, size_t capacity, const void *source, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream)
{
    return PASS(P(target), N(capacity), P(source), N(count), kind, P(stream));
}

aclTensor *aclCreateTensor(const int64_t *viewShape, uint64_t viewRank, aclDataType dataType,
                           const int64_t *strides, int64_t offset, aclFormat format,
                           const int64_t *storageShape, uint64_t storageRank, void *data)
{
    aclTensor *tensor = NULL;
    PASS(P(&tensor), P(viewShape), N(viewRank), dataType, P(strides), offset, format,
         P(storageShape), N(storageRank), P(data));
    return tensor;
}
