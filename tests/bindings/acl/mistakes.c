/* Every status, from the mistake that causes it. */
#include <sys/wait.h>
#include <unistd.h>

#include "aclnn_logdet.h"
#include "aclnn_matmul.h"
#include "aclnnop/acl_stft.h"
#include "checks.h"

enum { NULLPTR = ACLNN_ERR_PARAM_NULLPTR, INVALID = ACLNN_ERR_PARAM_INVALID };
enum { POINTER = DYNOPS_ERR_BAD_POINTER, HANDLE = DYNOPS_ERR_BAD_HANDLE };

static uint64_t size;
static aclOpExecutor *executor;
static float host[64];

#define LOGDET(self, out) aclnnLogdetGetWorkspaceSize(self, out, &size, &executor)
#define STFT(self, window, out, ...) \
    aclStftGetWorkspaceSize(self, window, out, __VA_ARGS__, &size, &executor)
#define FLOATS(data, ...) TENSOR(data, ACL_FLOAT, __VA_ARGS__)

static void memory(void)
{
    char *p = device(16, NULL), *freed = device(16, NULL);
    void *result, *pinned;
    OK(aclrtFree(freed));
    device(16, NULL); /* which must not take the freed address */
    GIVES(POINTER, "freed already", aclrtFree(freed));
    GIVES(POINTER, "did not come from aclrtMalloc", aclrtFree(host));
    GIVES(POINTER, "4 bytes into", aclrtFree(p + 4));
    GIVES(NULLPTR, "pointer is NULL", aclrtMalloc(NULL, 1, ACL_MEM_MALLOC_HUGE_FIRST));
    GIVES(DYNOPS_ERR_OUT_OF_MEMORY, "16.0 EiB", aclrtMalloc(&result, -1, ACL_MEM_MALLOC_HUGE_FIRST));
    GIVES(POINTER, "freed", aclrtMemcpy(freed, 4, host, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    GIVES(POINTER, "has only 16", aclrtMemcpy(p + 1, 16, host, 16, ACL_MEMCPY_HOST_TO_DEVICE));
    GIVES(POINTER, "says host", aclrtMemcpy(host, 4, p, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    GIVES(POINTER, "not device memory", aclrtMemcpy(host, 4, host, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    GIVES(INVALID, "capacity is 3", aclrtMemcpy(p, 3, host, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    GIVES(INVALID, "kind=9", aclrtMemcpy(p, 4, host, 4, (aclrtMemcpyKind)9));
    GIVES(NULLPTR, "source is NULL", aclrtMemcpy(p, 4, NULL, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    GIVES(POINTER, "has only 16", aclrtMemset(p, 17, 0, 17));

    OK(aclrtMallocHost(&pinned, 8));
    GIVES(POINTER, "has only 8", aclrtMemcpy(pinned, 9, p, 9, ACL_MEMCPY_DEVICE_TO_HOST));
    OK(aclrtMemcpyAsync(pinned, 8, p, 8, ACL_MEMCPY_DEVICE_TO_HOST, NULL));
    GIVES(DYNOPS_ERR_IN_USE, "queued aclrtMemcpyAsync", aclrtFreeHost(pinned));
    OK(aclrtSynchronizeStream(NULL));
    GIVES(POINTER, "did not come from aclrtMalloc", aclrtFree(pinned));
    OK(aclrtFreeHost(pinned));
}

static void tensors(void)
{
    void *in = device(16, NULL), *freed = device(16, NULL);
    aclTensor *out = SCALAR(device(4, NULL)), *stale = FLOATS(freed, 2, 2), *gone = FLOATS(in, 2, 2);
    OK(aclrtFree(freed));
    OK(aclDestroyTensor(gone));
    GIVES(HANDLE, "has been destroyed", aclDestroyTensor(gone));
    GIVES(HANDLE, "self has been destroyed", LOGDET(gone, out));
    GIVES(HANDLE, "is not a tensor", LOGDET((aclTensor *)in, out));
    GIVES(POINTER, "freed", LOGDET(stale, out));
    GIVES(POINTER, "not device memory", LOGDET(FLOATS(host, 2, 2), out));
    GIVES(NULLPTR, "the data of self", LOGDET(FLOATS(NULL, 2, 2), out));
    GIVES(POINTER, "to byte 36", LOGDET(FLOATS(in, 3, 3), out));
    GIVES(POINTER, "from byte 4 to byte 20", LOGDET(VIEW(in, ACL_FLOAT, NULL, 1, 2, 2), out));
    GIVES(POINTER, "from byte -8", LOGDET(VIEW(in, ACL_FLOAT, ((int64_t[]){-2, 1}), 0, 2, 2), out));
    aclTensor *wide = aclCreateTensor(AXES(2, 2), ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, AXES(5), in);
    GIVES(POINTER, "the storage of self", LOGDET(wide, out));
    HOLDS(!FLOATS(in, -1) && strstr(aclGetRecentErrMsg(), "negative"));
    HOLDS(!TENSOR(in, (aclDataType)99, 1) && strstr(aclGetRecentErrMsg(), "dataType=99"));
}

/* Each call has the fault that is reported, and also those that come later in the order. */
static void rules(void)
{
    void *in = device(1024, NULL), *to = device(1024, NULL);
    aclTensor *x = FLOATS(in, 8), *y = FLOATS(to, 3, 3, 2), *wrong = FLOATS(to, 7);
    aclTensor *planar = aclCreateTensor(AXES(2), ACL_FLOAT, NULL, 0, ACL_FORMAT_NCHW, AXES(2), in);
    GIVES(NULLPTR, "out is NULL", STFT(TENSOR(in, ACL_INT32, 8), NULL, NULL, 0, 0, 0, 0, 1, 0));
    GIVES(NULLPTR, "executor", aclnnLogdetGetWorkspaceSize(x, y, &size, NULL));
    GIVES(INVALID, "self has dtype float16", STFT(TENSOR(in, ACL_FLOAT16, 8), planar, wrong, 0, 0, 0, 0, 1, 0));
    GIVES(INVALID, "that of self", STFT(planar, TENSOR(in, ACL_DOUBLE, 4), wrong, 0, 0, 0, 0, 1, 0));
    GIVES(INVALID, "result is complex64", STFT(planar, NULL, wrong, 0, 0, 0, 0, 1, 1));
    GIVES(INVALID, "self is NCHW", STFT(planar, NULL, wrong, 0, 0, 0, 0, 1, 0));
    GIVES(INVALID, "at most 2-D", STFT(FLOATS(in, 1, 1, 8), NULL, wrong, 0, 0, 0, 0, 1, 0));
    GIVES(INVALID, "nFft=0", STFT(x, NULL, wrong, 0, 0, 0, 0, 1, 0));
    GIVES(INVALID, "hopLength=0 must be at least 1.", STFT(x, NULL, wrong, 4, 0, 4, 0, 1, 0));
    GIVES(INVALID, "winLength=0", STFT(x, NULL, wrong, 4, 2, 0, 0, 1, 0));
    GIVES(INVALID, "winLength=5", STFT(x, NULL, wrong, 4, 2, 5, 0, 1, 0));
    GIVES(INVALID, "nFft=9", STFT(x, NULL, wrong, 9, 2, 9, 0, 1, 0));
    GIVES(INVALID, "window", STFT(x, FLOATS(in, 4), y, 4, 2, 3, 0, 1, 0));
    GIVES(INVALID, "onesided", STFT(TENSOR(in, ACL_COMPLEX64, 8), NULL, y, 4, 2, 4, 0, 1, 0));
    GIVES(INVALID, "(3, 3, 2)", STFT(x, NULL, wrong, 4, 2, 4, 0, 1, 0));
    HOLDS(!executor && !size);

    GIVES(NULLPTR, "self is NULL", LOGDET(NULL, wrong));
    GIVES(INVALID, "must be float32", LOGDET(TENSOR(in, ACL_DOUBLE, 2), wrong));
    GIVES(INVALID, "out has dtype float64", LOGDET(x, TENSOR(to, ACL_DOUBLE, 1)));
    GIVES(INVALID, "at least 2-D", LOGDET(x, wrong));
    GIVES(INVALID, "must be equally long", LOGDET(FLOATS(in, 2, 3), wrong));
    GIVES(INVALID, "out has shape (1,)", LOGDET(FLOATS(in, 2, 2), FLOATS(to, 1)));
    aclTensor *row = VIEW(in, ACL_FLOAT16, ((int64_t[]){0, 0}), 0, 1, 65537);
    GIVES(INVALID, "1 to 65536", aclnnMatmulGetWorkspaceSize(row, row, TENSOR(to, ACL_FLOAT16, 1, 1), 0, 1, &size, &executor));
}

static void launches(void)
{
    aclrtStream stream, gone;
    OK(aclrtCreateStream(&stream));
    OK(aclrtCreateStream(&gone));
    OK(aclrtDestroyStream(gone));
    void *in = device(16, host), *to = device(4, NULL);
    aclTensor *self = FLOATS(in, 2, 2), *out = SCALAR(to);
    OK(LOGDET(self, out));
    void *workspace = device(size, NULL);
    GIVES(INVALID, "the call needs", aclnnLogdet(workspace, size - 1, executor, stream));
    GIVES(POINTER, "workspace reaches", aclnnLogdet(device(size - 1, NULL), size, executor, stream));
    GIVES(NULLPTR, "workspace is NULL", aclnnLogdet(NULL, size, executor, stream));
    GIVES(NULLPTR, "executor is NULL", aclnnLogdet(workspace, size, NULL, stream));
    GIVES(HANDLE, "stream has been destroyed", aclnnLogdet(workspace, size, executor, gone));
    GIVES(HANDLE, "made for aclnnLogdet", aclStft(workspace, size, executor, stream));
    OK(aclnnLogdet(workspace, size, executor, stream));
    GIVES(HANDLE, "is spent", aclnnLogdet(workspace, size, executor, stream));
    usleep(100000); /* it is done by now, but the program cannot know that */
    GIVES(DYNOPS_ERR_IN_USE, "queued aclnnLogdet", aclrtFree(workspace));
    GIVES(DYNOPS_ERR_IN_USE, "queued aclnnLogdet", aclrtFree(in));
    OK(aclrtSynchronizeStream(stream));

    OK(LOGDET(self, SCALAR(workspace)));
    GIVES(INVALID, "overlaps", aclnnLogdet(workspace, size, executor, stream));
    OK(dynopsDestroyExecutor(executor));
    OK(LOGDET(self, out));
    OK(aclrtFree(in));
    GIVES(POINTER, "freed", aclnnLogdet(workspace, size, executor, stream));
}

int main(void)
{
    GIVES(DYNOPS_ERR_NOT_INITIALIZED, "call aclInit first", aclrtSetDevice(0));
    HOLDS(!SCALAR(host));
    OK(aclInit(NULL));
    GIVES(DYNOPS_ERR_INITIALIZED, "already", aclInit(NULL));
    GIVES(INVALID, "only device is 0", aclrtSetDevice(1));
    memory(), tensors(), rules(), launches();

    int status;
    fflush(stdout);
    if (!fork()) _exit(aclrtSetDevice(0) != DYNOPS_ERR_NO_PYTHON);
    HOLDS(wait(&status) > 0 && !status);

    aclTensor *old = SCALAR(host);
    GIVES(ACL_SUCCESS, "1 executor (aclnnLogdet); 1 stream", aclFinalize());
    GIVES(DYNOPS_ERR_NOT_INITIALIZED, "call aclInit first", aclDestroyTensor(old));
    OK(aclInit(NULL));
    GIVES(HANDLE, "has been destroyed", aclDestroyTensor(old));
    return failures;
}
