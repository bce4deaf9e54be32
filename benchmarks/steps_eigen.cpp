// The whole steps on Eigen's matrices of fixed size, with the items shared among OpenMP's threads.
//
// A build holds one step, named by a flag such as -DSTEP='kalman_step<float,6,3>'. Its arrays are
// in C order: first the inputs, then the outputs. Eigen's own LLT and triangular solver work on
// blocks whose sizes are known only at run time, so unrolled ones stand in for them here.
#include <Eigen/Core>
#include <complex>
#include <numbers>
#include <utility>

using namespace Eigen;

template <class T, int Rows, int Columns>
using ByRows = Matrix<T, Rows, Columns, Columns == 1 ? ColMajor : RowMajor>;

// One item of an array, as a matrix.
template <class T, int Rows, int Columns> auto item_of(void *array, long index = 0)
{
    return Map<ByRows<T, Rows, Columns>>(static_cast<T *>(array) + index * Rows * Columns);
}

// Calls the body with each of the compile-time constants 0 to Count - 1.
template <int Count> void unrolled(auto body)
{
    [&]<int... Index>(std::integer_sequence<int, Index...>) {
        (body(std::integral_constant<int, Index>()), ...);
    }(std::make_integer_sequence<int, Count>());
}

// Replaces the lower triangle by the Cholesky factor, with the reciprocals of its diagonal.
template <int N> void cholesky(auto &a)
{
    _Pragma("GCC unroll 16") for (int i = 0; i < N; i++)
        _Pragma("GCC unroll 16") for (int j = 0; j <= i; j++) {
            auto rest = a(i, j);
            for (int k = 0; k < j; k++)
                rest -= a(i, k) * numext::conj(a(j, k));
            if (i == j)
                a(i, i) = 1 / std::sqrt(std::real(rest));
            else
                a(i, j) = rest * std::real(a(j, j));
        }
}

// Replaces b by the solution, for a factor as `cholesky` leaves it.
template <int N> void substitute(const auto &factor, auto &b)
{
    _Pragma("GCC unroll 16") for (int i = 0; i < N; i++) {
        _Pragma("GCC unroll 16") for (int k = 0; k < i; k++)
            b.row(i) -= factor(i, k) * b.row(k);
        b.row(i) *= std::real(factor(i, i));
    }
}

// A matrix whose rows are padded with zeros to fill whole vectors.
template <class T, int Rows, int Columns>
using Padded = ByRows<T, Rows, Columns <= 2 ? Columns : (Columns + 3) / 4 * 4>;

template <class T, int Rows, int Columns> auto padded(const auto &matrix)
{
    Padded<T, Rows, Columns> wide = Padded<T, Rows, Columns>::Zero();
    wide.template leftCols<Columns>() = matrix;
    return wide;
}

// The product of a and b, without a's padding.
template <class B> auto times(const auto &a, const B &b)
{
    return a.template leftCols<B::RowsAtCompileTime>().lazyProduct(b);
}

template <class T, int N, int M, int Steps> void kalman_track(void **arrays, long count)
{
    const auto f = padded<T, N, N>(item_of<T, N, N>(arrays[3]));
    const auto f_t = padded<T, N, N>(item_of<T, N, N>(arrays[3]).transpose());
    const auto q = padded<T, N, N>(item_of<T, N, N>(arrays[4]));
    const auto h = padded<T, M, N>(item_of<T, M, N>(arrays[5]));
    const auto h_t = padded<T, N, M>(item_of<T, M, N>(arrays[5]).transpose());
    const auto r = padded<T, M, M>(item_of<T, M, M>(arrays[6]));
    auto x = Padded<T, 1, N>::Zero().eval();
    auto p = Padded<T, N, N>::Zero().eval();
#pragma omp for
    for (long item = 0; item < count; item++) {
        x.template leftCols<N>() = item_of<T, 1, N>(arrays[0], item);
        p.template leftCols<N>() = item_of<T, N, N>(arrays[1], item);
        for (long step = item * Steps; step < (item + 1) * Steps; step++) {
            const Padded<T, 1, N> moved = times(x, f_t);
            const Padded<T, N, N> fp = times(f, p);
            p = times(fp, f_t) + q;
            unrolled<N>([&](int i) { // keeps it symmetric
                for (int j = 0; j < i; j++)
                    p(j, i) = p(i, j);
            });
            Padded<T, M, N> gain = times(h, p);
            Padded<T, M, M> s = times(gain, h_t) + r;
            const Padded<T, 1, M> seen = times(moved, h_t);
            Matrix<T, M, 1> innovation =
                (item_of<T, 1, M>(arrays[2], step) - seen.template leftCols<M>()).transpose();
            cholesky<M>(s);
            substitute<M>(s, gain);
            substitute<M>(s, innovation);
            x = moved + times(innovation.transpose(), gain);
            unrolled<N>([&](int i) { p.row(i) -= times(gain.col(i).transpose(), gain); });
            item_of<T, 1, N>(arrays[7], step) = x.template leftCols<N>();
        }
        item_of<T, N, N>(arrays[8], item) = p.template leftCols<N>();
    }
}

template <class T, int N, int M> void kalman_step(void **arrays, long count)
{
    kalman_track<T, N, M, 1>(arrays, count);
}

// The points are transposed first, so that vectors run along them.
template <class T, int K, int D, int N> void em_step(void **arrays, long count)
{
    using PerPoint = Array<T, 1, N>;
#pragma omp for
    for (long item = 0; item < count; item++) {
        const ByRows<T, D, N> points = item_of<T, N, D>(arrays[0], item).transpose();
        ByRows<T, D, N> offsets;
        Array<T, K, N, RowMajor> joint;
        for (int c = 0; c < K; c++) {
            ByRows<T, D, D> factor = item_of<T, D, D>(arrays[3], item * K + c);
            cholesky<D>(factor);
            const auto mean = item_of<T, 1, D>(arrays[2], item * K + c);
            const T weight = item_of<T, 1, K>(arrays[1], item)(c);
            joint.row(c) = std::log(weight) + factor.diagonal().array().log().sum() -
                           T(D * std::log(2 * std::numbers::pi) / 2);
            unrolled<D>([&](auto row) { // each row of the substitution is one pass over the points
                constexpr int i = row;
                [&]<int... J>(std::integer_sequence<int, J...>) {
                    offsets.row(i) = factor(i, i) * ((points.row(i).array() - mean(i)) - ... -
                                                     (factor(i, J) * offsets.row(J).array()));
                }(std::make_integer_sequence<int, i>());
            });
            joint.row(c) -= T(0.5) * offsets.colwise().squaredNorm().array();
        }
        const PerPoint peak = joint.colwise().maxCoeff();
        for (int c = 0; c < K; c++)
            joint.row(c) = (joint.row(c) - peak).max(T(LEAST_EXPONENT)).exp();
        const PerPoint total = joint.colwise().sum(), scale = total.inverse();
        static_cast<T *>(arrays[4])[item] = (peak + total.log()).sum();
        for (int c = 0; c < K; c++) {
            PerPoint shares = joint.row(c) * scale;
            const T share = shares.sum();
            shares *= 1 / share;
            item_of<T, 1, K>(arrays[5], item)(c) = share / N;
            auto mean = item_of<T, 1, D>(arrays[6], item * K + c);
            auto covariance = item_of<T, D, D>(arrays[7], item * K + c);
            for (int i = 0; i < D; i++) {
                mean(i) = points.row(i).dot(shares.matrix());
                offsets.row(i) = points.row(i).array() - mean(i);
                const Matrix<T, 1, N> weighted = shares * offsets.row(i).array();
                for (int j = 0; j <= i; j++)
                    covariance(i, j) = covariance(j, i) = weighted.dot(offsets.row(j));
                covariance(i, i) += T(RIDGE);
            }
        }
    }
}

template <class T, int M> void mvdr_weights(void **arrays, long count)
{
    using Complex = std::complex<T>;
#pragma omp for
    for (long item = 0; item < count; item++) {
        ByRows<Complex, M, M> factor = item_of<Complex, M, M>(arrays[0], item);
        Matrix<Complex, M, 1> w = item_of<Complex, M, 1>(arrays[1], item);
        cholesky<M>(factor);
        substitute<M>(factor, w);
        const T scale = 1 / w.squaredNorm();
        _Pragma("GCC unroll 16") for (int i = M - 1; i >= 0; i--) {
            for (int k = i + 1; k < M; k++)
                w(i) -= std::conj(factor(k, i)) * w(k);
            w(i) *= factor(i, i).real();
        }
        item_of<Complex, M, 1>(arrays[2], item) = w * scale;
    }
}

[[gnu::flatten]] static void run_share(void **arrays, long count)
{
    STEP(arrays, count);
}

extern "C" void run(void **arrays, long count, int threads)
{
#pragma omp parallel num_threads(threads)
    run_share(arrays, count);
}
