/* Threads that start together, each with its own stream; then an exit with work pending. */
#include <pthread.h>

#include "aclnn_logdet.h"
#include "checks.h"

enum { THREADS = 4, ROUNDS = 50, N = 1000, PENDING = 500 };

static void queue_logdet(aclTensor *self, aclTensor *out, void **workspace, aclrtStream stream)
{
    uint64_t size;
    aclOpExecutor *executor;
    OK(aclnnLogdetGetWorkspaceSize(self, out, &size, &executor));
    if (!*workspace) *workspace = device(size, NULL);
    OK(aclnnLogdet(*workspace, size, executor, stream));
}

static void *work(void *number)
{
    int status = aclInit(NULL);
    HOLDS(status == ACL_SUCCESS || status == DYNOPS_ERR_INITIALIZED);
    aclrtStream stream;
    OK(aclrtCreateStream(&stream));
    float matrices[ROUNDS][4] = {0}, logs[ROUNDS];
    void *in = device(16, NULL), *to = device(4, NULL), *workspace = NULL;
    aclTensor *self = TENSOR(in, ACL_FLOAT, 2, 2), *out = SCALAR(to);
    for (int i = 0; i < ROUNDS; i++) { /* one buffer for all: only their order keeps them apart */
        matrices[i][0] = i + 1, matrices[i][3] = (intptr_t)number;
        OK(aclrtMemcpyAsync(in, 16, matrices[i], 16, ACL_MEMCPY_HOST_TO_DEVICE, stream));
        queue_logdet(self, out, &workspace, stream);
        OK(aclrtMemcpyAsync(&logs[i], 4, to, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    }
    OK(aclrtDestroyStream(stream));
    for (int i = 0; i < ROUNDS; i++) HOLDS(fabs(logs[i] - log((i + 1) * (intptr_t)number)) < 1e-5);
    GIVES(ACLNN_ERR_PARAM_INVALID, "deviceId", aclrtSetDevice((intptr_t)number));
    OK(aclrtFree(workspace));
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    HOLDS(!*aclGetRecentErrMsg()); /* each thread has its own */

    static float large[N][N];
    for (int i = 0; i < N; i++) large[i][i] = 1;
    aclTensor *self = TENSOR(device(sizeof large, large), ACL_FLOAT, N, N), *out = SCALAR(device(4, NULL));
    void *workspace = NULL;
    for (int i = 0; i < PENDING; i++) queue_logdet(self, out, &workspace, NULL);
    return failures;
}
