/* A batch of float32 products in C order, by libxsmm's generated kernel, on OpenMP's threads. */
#include <libxsmm.h>

int multiply(const float *a, const float *b, float *c, long count, int m, int n, int k, int threads)
{
    /* Its matrices are by columns, so it is asked for c.T = b.T a.T. */
    const float beta = 0;
    const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
    const libxsmm_smmfunction kernel =
        libxsmm_smmdispatch(n, m, k, NULL, NULL, NULL, NULL, &beta, NULL, &prefetch);
    if (!kernel)
        return 1;
#pragma omp parallel for num_threads(threads)
    for (long item = 0; item < count; item++)
        kernel(b + item * k * n, a + item * m * k, c + item * m * n);
    return 0;
}
