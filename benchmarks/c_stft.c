/* One whole STFT through the C interface, again and again, for benchmarks/c_speed.py.
 *
 * It reads a number of calls from standard input, and answers with their median time in seconds.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "aclnnop/acl_stft.h"

enum { FFT = 400, HOP = 160, BINS = FFT / 2 + 1, WORKSPACE_BYTES = 16 << 20 };

static void check(int status)
{
    if (status) exit(fprintf(stderr, "%s\n", aclGetRecentErrMsg()));
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int by_value(const void *a, const void *b)
{
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static aclTensor *random_tensor(const int64_t *shape, int rank)
{
    size_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= shape[axis];
    float *host = malloc(count * sizeof *host);
    for (size_t i = 0; i < count; i++) host[i] = 20.0f * rand() / RAND_MAX - 10;
    void *data;
    check(aclrtMalloc(&data, 4 * count, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMemcpy(data, 4 * count, host, 4 * count, ACL_MEMCPY_HOST_TO_DEVICE));
    free(host);
    return aclCreateTensor(shape, rank, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, shape, rank, data);
}

int main(int argc, char **argv)
{
    if (argc != 3) return 2;
    int64_t batch = atol(argv[1]), length = atol(argv[2]), frames = (length - FFT) / HOP + 1;
    aclrtStream stream;
    void *workspace;
    check(aclInit(NULL));
    check(aclrtCreateStream(&stream));
    check(aclrtMalloc(&workspace, WORKSPACE_BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    aclTensor *self = random_tensor((int64_t[]){batch, length}, 2);
    aclTensor *window = random_tensor((int64_t[]){FFT}, 1);
    aclTensor *out = random_tensor((int64_t[]){batch, BINS, frames, 2}, 4);

    for (int calls; scanf("%d", &calls) == 1;) {
        double times[calls];
        for (int i = 0; i < calls; i++) {
            uint64_t size;
            aclOpExecutor *executor;
            double start = now();
            check(aclStftGetWorkspaceSize(self, window, out, FFT, HOP, FFT, false, true, false,
                                          &size, &executor));
            check(aclStft(workspace, size, executor, stream));
            check(aclrtSynchronizeStream(stream));
            times[i] = now() - start;
        }
        qsort(times, calls, sizeof *times, by_value);
        printf("%g\n", times[calls / 2]);
        fflush(stdout);
    }
    return 0;
}
