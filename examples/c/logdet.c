/* The log-determinants of two matrices, in C.
 *
 *     dynops cc logdet.c -o logdet && ./logdet
 */
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_logdet.h"

static void check(int status)
{
    if (status == ACL_SUCCESS) return;
    fprintf(stderr, "error %d: %s\n", status, aclGetRecentErrMsg());
    exit(1);
}

int main(void)
{
    const float matrices[2][2][2] = {{{2, 0}, {0, 3}}, {{4, 1}, {2, 3}}};
    const int64_t shape[] = {2, 2, 2};
    float logs[2];

    aclrtStream stream;
    check(aclInit(NULL));
    check(aclrtSetDevice(0));
    check(aclrtCreateStream(&stream));

    void *in, *out, *workspace;
    check(aclrtMalloc(&in, sizeof matrices, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMalloc(&out, sizeof logs, ACL_MEM_MALLOC_HUGE_FIRST));
    aclTensor *self = aclCreateTensor(shape, 3, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, shape, 3, in);
    aclTensor *result = aclCreateTensor(shape, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, shape, 1, out);

    /* Phase one checks the call, and says how much workspace it needs. */
    uint64_t size;
    aclOpExecutor *executor;
    check(aclnnLogdetGetWorkspaceSize(self, result, &size, &executor));
    check(aclrtMalloc(&workspace, size, ACL_MEM_MALLOC_HUGE_FIRST));

    /* These three return at once, and run in order. */
    check(aclrtMemcpyAsync(in, sizeof matrices, matrices, sizeof matrices,
                           ACL_MEMCPY_HOST_TO_DEVICE, stream));
    check(aclnnLogdet(workspace, size, executor, stream));
    check(aclrtMemcpyAsync(logs, sizeof logs, out, sizeof logs, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    check(aclrtSynchronizeStream(stream));
    printf("%.4f %.4f\n", logs[0], logs[1]);

    check(aclDestroyTensor(self));
    check(aclDestroyTensor(result));
    check(aclrtFree(in));
    check(aclrtFree(out));
    check(aclrtFree(workspace));
    check(aclrtDestroyStream(stream));
    check(aclFinalize());
    return 0;
}
