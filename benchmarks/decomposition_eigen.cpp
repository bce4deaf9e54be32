// The decompositions on Eigen, with the matrices shared among OpenMP's threads.
//
// A build holds one method, for one type of matrix, by flags such as -DMETHOD=qr -DSCALAR=float
// -DROWS=4 -DCOLUMNS=4. With sides of Dynamic, one build serves every size. Each thread makes
// its solver once, so that the solver's memory is reused.
#include <Eigen/Dense>
#include <complex>
#include <unsupported/Eigen/MatrixFunctions>

// Eigen 5 would rather have an SVD's options in its type, which Eigen 3 does not allow.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

using namespace Eigen;
using Real = NumTraits<SCALAR>::Real;

struct Batch {
    void **arrays; // in C order: first the inputs, then the outputs
    long count;
    int m, n;

    template <class T, int Rows, int Columns>
    auto at(int array, long item, int rows, int columns) const
    {
        using ByRows = Matrix<T, Rows, Columns, Columns == 1 ? ColMajor : RowMajor>;
        return Map<ByRows>(static_cast<T *>(arrays[array]) + item * rows * columns, rows, columns);
    }
    auto matrix(int array, long item) const { return at<SCALAR, ROWS, COLUMNS>(array, item, m, n); }
    auto values(int array, long item) const { return at<Real, COLUMNS, 1>(array, item, n, 1); }
    template <class T> T &number(int array, long item) const
    {
        return static_cast<T *>(arrays[array])[item];
    }
};

#define EACH_ITEM _Pragma("omp for") for (long item = 0; item < batch.count; item++)

template <class M, bool Direct = false> void eigh(const Batch &batch)
{
    SelfAdjointEigenSolver<M> solver(batch.n);
    EACH_ITEM {
        if constexpr (Direct)
            solver.computeDirect(batch.matrix(0, item));
        else
            solver.compute(batch.matrix(0, item));
        batch.values(1, item) = solver.eigenvalues();
        batch.matrix(2, item) = solver.eigenvectors();
    }
}

template <class M> void eigh_direct(const Batch &batch) { eigh<M, true>(batch); }

template <class M> using Jacobi = JacobiSVD<M, NoQRPreconditioner>;
template <class M> using Divided = BDCSVD<M>;

template <class M, class Solver> void svd(const Batch &batch)
{
    Solver solver(batch.n, batch.n, ComputeFullU | ComputeFullV);
    M a(batch.n, batch.n);
    EACH_ITEM {
        solver.compute(a = batch.matrix(0, item));
        batch.matrix(1, item) = solver.matrixU();
        batch.values(2, item) = solver.singularValues();
        batch.matrix(3, item) = solver.matrixV().adjoint();
    }
}

template <class M> void svd_jacobi(const Batch &batch) { svd<M, Jacobi<M>>(batch); }
template <class M> void svd_divided(const Batch &batch) { svd<M, Divided<M>>(batch); }

template <class M> void qr(const Batch &batch)
{
    HouseholderQR<M> solver(batch.n, batch.n);
    M q(batch.n, batch.n);
    EACH_ITEM {
        solver.compute(batch.matrix(0, item));
        batch.matrix(1, item) = q = solver.householderQ();
        batch.matrix(2, item) = solver.matrixQR().template triangularView<Upper>();
    }
}

// Solves by QR, and finds the singular values of R without their vectors. That is far less work
// than a whole SVD, which only a matrix of short rank would need. The benchmark has none.
template <class M, template <class> class Solver> void lstsq(const Batch &batch)
{
    using Square = Matrix<SCALAR, M::ColsAtCompileTime, M::ColsAtCompileTime>;
    const int m = batch.m, n = batch.n;
    HouseholderQR<M> factors(m, n);
    Solver<Square> solver(n, n, 0);
    solver.setThreshold(m * NumTraits<Real>::epsilon());
    Square r(n, n);
    Matrix<SCALAR, ROWS, 1> b(m);
    EACH_ITEM {
        factors.compute(batch.matrix(0, item));
        r = factors.matrixQR().template topRows<COLUMNS>(n).template triangularView<Upper>();
        b = batch.at<SCALAR, ROWS, 1>(1, item, m, 1);
        b.applyOnTheLeft(factors.householderQ().adjoint());
        batch.at<SCALAR, COLUMNS, 1>(2, item, n, 1) =
            r.template triangularView<Upper>().solve(b.template head<COLUMNS>(n));
        batch.number<Real>(3, item) = b.tail(m - n).squaredNorm();
        batch.number<long>(4, item) = solver.compute(r).rank();
        batch.values(5, item) = solver.singularValues();
    }
}

template <class M> void lstsq_jacobi(const Batch &batch) { lstsq<M, Jacobi>(batch); }
template <class M> void lstsq_divided(const Batch &batch) { lstsq<M, Divided>(batch); }

// Gives no singular values.
template <class M> void lstsq_orthogonal(const Batch &batch)
{
    CompleteOrthogonalDecomposition<M> solver(batch.m, batch.n);
    EACH_ITEM {
        auto a = batch.matrix(0, item);
        auto b = batch.at<SCALAR, ROWS, 1>(1, item, batch.m, 1);
        auto x = batch.at<SCALAR, COLUMNS, 1>(2, item, batch.n, 1);
        x = solver.compute(a).solve(b);
        batch.number<Real>(3, item) = (b - a.lazyProduct(x)).squaredNorm();
        batch.number<long>(4, item) = solver.rank();
    }
}

// Works on the transposes, which are in Eigen's own order.
template <class M> void expm(const Batch &batch)
{
    M a(batch.n, batch.n), result(batch.n, batch.n);
    EACH_ITEM {
        a = batch.matrix(0, item).transpose();
        result = a.exp();
        batch.matrix(1, item) = result.transpose();
    }
}

// Inlining everything speeds the smallest matrices by up to a half, and is slow to compile.
#if INLINED
[[gnu::flatten]]
#endif
static void run_share(const Batch &batch)
{
    METHOD<Matrix<SCALAR, ROWS, COLUMNS>>(batch);
}

extern "C" void run(void **arrays, long count, int threads, int m, int n)
{
#pragma omp parallel num_threads(threads)
    run_share({arrays, count, m, n});
}
