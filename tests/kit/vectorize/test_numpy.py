"""NumPy's functions inside a vectorized function. Many share a kernel, to save compiling."""

import numpy as np
import pytest

import dynops
from tests.kit.vectorize.support import assert_close, check, needs_numpy_2, normal

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]
UNARY = """negative positive absolute fabs sign square reciprocal sqrt cbrt exp exp2 expm1 log log2
    log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil
    trunc rint signbit isnan isinf isfinite deg2rad rad2deg logical_not conjugate nan_to_num"""
BINARY = """add subtract multiply divide floor_divide remainder fmod power minimum maximum fmin fmax
    hypot arctan2 copysign logaddexp heaviside less less_equal greater greater_equal equal not_equal
    logical_and logical_or logical_xor isclose"""
COMPLEX_UNARY = """negative absolute square reciprocal sqrt exp log log2 log10 sin cos tan sinh cosh
    tanh conjugate rint angle isnan isinf isfinite real imag"""
INTEGER_BINARY = """add subtract multiply divide floor_divide remainder fmod minimum maximum less
    equal bitwise_and bitwise_or bitwise_xor"""


def check_each_element(names, *arrays):
    functions = [getattr(np, name) for name in names.split()]
    results = dynops.vectorize(lambda *x: tuple(function(*x) for function in functions))(*arrays)
    for function, found in zip(functions, results, strict=True):
        with np.errstate(all="ignore"):
            expected = function(*arrays)
        assert found.dtype == expected.dtype, function
        rtol = 8 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
        np.testing.assert_allclose(found, expected, rtol, err_msg=str(function))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_functions_of_elements(dtype):
    x = np.array([*SPECIAL, *normal(9)], dtype)
    check_each_element(UNARY, x)
    check_each_element(BINARY, x[:, None], x)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_functions_of_elements(dtype):
    z = np.array([2, -2, 3j, -3j, *3 * normal(20, dtype)], dtype)
    check_each_element(COMPLEX_UNARY, z)
    check_each_element("add subtract multiply divide equal not_equal", z[:, None], z)
    powers = z[:, None], z[::-1, None] / 3  # as arrays, which every NumPy promotes alike
    check(lambda z, w: (z**w, z**3, z**-2, z**0.5, 2**z, 0 ** abs(w), z.real / w), *powers)


@pytest.mark.parametrize(("a", "b"), [("int8", "uint8"), ("int64", "int32"), ("bool", "uint16")])
def test_integer_functions_of_elements(a, b):
    check_each_element(INTEGER_BINARY, normal((9, 1), a), normal(9, b, 1))


@needs_numpy_2
def test_dtypes_follow_numpys_rules_for_python_numbers():
    def mixed(x, i, m):
        return (
            *(x * 2.5, x + 1j, i * 2, i * 2.5, i / 2, m + m, m * 3, m + 0.5, x * i, x * m),
            *(np.where(m, x, 0), np.where(m, 1, 0.5), np.where(m, i, 7), i < 1000, i**2, 2**m),
            *(x.astype(int), i.astype(bool), i << 2, ~i, ~m, np.clip(x, -1, 1), round(x, 1)),
        )

    arrays = normal(9, "float32"), normal(9, "int16"), normal(9, "bool")
    for found, own in zip(
        dynops.vectorize(mixed)(*arrays), zip(*map(mixed, *arrays), strict=True), strict=True
    ):
        assert_close(found, np.array(own))


def test_a_python_number_as_an_argument_is_weak_and_compiles_nothing(caplog):
    step = dynops.vectorize(lambda x, dt: x + dt * dt / 2)
    x = normal(5, "float32")
    assert_close(step(x, 0.1), x + 0.005)
    with caplog.at_level("INFO", "dynops.compile"):
        assert_close(step(x, 0.3), x + 0.045)
    assert not caplog.records
    assert step(x, np.float64(0.1)).dtype == np.float64
    assert step(2, 4) == 10


def moves(a, v):
    return (
        *(a.T, a[::-1, 1:], a[..., None, 0], a[[0, 2], [1, 1]], a[np.eye(*a.shape, dtype=bool)]),
        *(a.reshape(-1, 2), a.ravel(order="F"), a.flatten()[3], np.diag(v), np.diag(a, 1)),
        *(np.tril(a), np.triu(a, 1), np.roll(v, 1), np.flip(a), np.tile(v, 2), np.repeat(v, 2)),
        *(np.stack([v, 2 * v], 1), np.concatenate([a, v[None]]), np.hstack([v, 1.5])),
        *(np.block([[a, a], [v, v]]), np.append(v, v[0]), np.broadcast_to(v, (2, len(v)))),
        *(np.split(v, 2)[1], np.delete(v, 1), np.diff(a, axis=0), np.take(a, [1, 0], 1)),
        np.array([[v[0], -v[1]], [v[1], v[0]]], like=v),
        *(np.zeros_like(a), np.ones_like(v, int), np.full_like(v, v[1]), np.eye(2, like=v)),
    )


@pytest.mark.parametrize(("n", "dtype"), [(4, "complex64"), (14, "float32")])  # unrolled, and loops
def test_moving_elements(n, dtype):
    check(moves, normal((11, n - 1, n), dtype), normal((11, n), dtype, 1), ulps=1)


def assignments(a, v):
    b = a.copy()
    row, first = b[1], b[0, 0]
    row += v
    first += 1  # a scalar, and so no view
    b.T[0] *= 2
    b[2:, ::2] = v[0]
    b.reshape(-1)[3] -= 1
    b[b.real > 1] = 0
    before = b + 0
    b[...] = b[::-1]
    np.fill_diagonal(b, v[1])
    np.multiply(b, 2, out=b)
    z = np.zeros(len(v), "complex128", like=v)
    z.real, z.imag[1:] = v, v[:-1]
    alias = z
    alias /= 3
    return b, row, first, before, z


@pytest.mark.parametrize("n", [4, 12])
def test_assignment_in_place_and_through_views(n):
    check(assignments, normal((11, n, n)), normal((11, n), seed=1), ulps=1)


def test_traced_indices():
    def picked(a, i):
        b = a.copy()
        b[i[0]] = -b[i[1]]
        b[..., i[2]] += 1
        b[np.where(i[0] > 0, 1, 0), [0, 2]] = 5
        return (
            a[i[0]],
            a[i[0], i[1]],
            a[:, i],
            a[i, i[::-1]],
            a[np.argmax(a[:, 0])],
            b,
            np.array([5, 6, 7], like=i)[i[0]],
        )

    indices = np.random.default_rng(0).integers(-3, 3, (20, 3))
    check(picked, normal((20, 3, 3)), indices, ulps=0)
    indices[7, 1] = 3
    with pytest.raises(ValueError, match=r"item \[7\] has an index out of bounds"):
        dynops.vectorize(lambda v, i: v[i], signature="(n),()->()")(normal(3), indices[:, 1])
    unchecked = dynops.vectorize(lambda v, i: v[i], signature="(n),()->()", check=False)
    assert np.flatnonzero(np.isnan(unchecked(normal(3), indices[:, 1]))).tolist() == [7]


def products(a, b, v):
    stack = np.stack([a, a * 2])
    return (
        *(a @ b, v @ b, a @ v, v @ v, stack @ b, np.dot(stack, b), np.vdot(v, v), np.inner(a, a)),
        *(np.outer(v, a[0]), np.cross(v[:3], b[:3, 0]), np.trace(b), np.tensordot(a, a, 2)),
        *(np.einsum("ij,jk,k->i", a, b, v), np.einsum("ii", b), np.einsum("...j,j", stack, v)),
        *(np.einsum("ij->ji", a), np.einsum("ii->i", b), np.kron(a[:2, :2], b[:3, :2])),
        *(
            np.linalg.matrix_power(b, 3),
            a.real @ b,
            np.multiply.outer(v, v),
            dynops.matmul(a, b, bias=v),
        ),
    )


@pytest.mark.parametrize(
    ("n", "dtype"), [(3, "complex128"), (4, "int32"), (13, "float32"), (70, "float64")]
)
def test_products(n, dtype):
    function = (
        products
        if dtype != "int32"
        else lambda a, b, v: (a @ b, (v > 0) ** 2, (a > 0) @ (b > 5), v @ v)
    )
    shapes = (n - 1, n), (n, n), (n,)
    check(function, *(normal((9, *shape), dtype, seed) for seed, shape in enumerate(shapes)))


def reductions(a):
    positive = abs(a) + 0.5
    return (
        *(a.sum(), a.sum(0), a.sum(-1, keepdims=True), a.mean(1), a.var(0, ddof=1), a.std()),
        *(a.max(), a.min(1), np.ptp(a, 0), a.argmax(), a.argmin(0), (a > 1).any(1), (a < 2).all()),
        *((a > 0).sum(), np.count_nonzero(a > 1), positive.prod(1), a.cumsum(1), a[0].cumprod()),
        *(
            np.linalg.norm(a),
            np.linalg.norm(a, axis=0),
            np.linalg.norm(a, 1),
            np.linalg.norm(a[0], 3),
        ),
        *(np.linalg.norm(a[0], np.inf), np.average(a, 1, positive[0]), np.logaddexp.reduce(a, 1)),
        *(np.maximum.accumulate(a), np.sort(a), np.argsort(a[0]), np.median(a, 1), np.sinc(a[0])),
        np.polyval(a[0, :3], a[1]),
    )


@pytest.mark.parametrize("shape", [(2, 3), (9, 12)])
def test_reductions(shape):
    a = normal((11, *shape))
    a[3, 1, 1], a[4, 0, :2] = np.nan, 0.25
    check(reductions, a)


def test_a_long_sum_is_as_accurate_as_a_pairwise_one():
    x = np.random.default_rng(0).uniform(0, 1, (3, 100_000)).astype("float32")
    for dynamic in ((), "n"):
        sums = dynops.vectorize(lambda x: (x.sum(), x @ x), signature="(n)->(),()", dynamic=dynamic)
        exact = x.sum(1, float), (x.astype(float) ** 2).sum(1)
        np.testing.assert_allclose(sums(x), exact, rtol=1.2e-7)


def test_a_product_with_zero_keeps_a_nan():
    scaled = dynops.vectorize(lambda x: (x * 0, np.zeros((2, 2)) @ x), signature="(n)->(n),(n)")
    assert np.isnan(scaled(np.array([np.inf, np.nan]))).all()


def test_empty_axes():
    check(lambda a: (a.sum(), a.T @ a, a @ a.T, a * 2, (a > 0).any()), np.ones((3, 0, 2)))


def test_isinstance_sees_what_numpy_would_give():
    def kinds(x, v):
        assert isinstance(v, np.ndarray) and np.isscalar(x) and not np.isscalar(v)  # noqa: PT018
        return x

    check(kinds, normal(3), normal((3, 2)))


def test_one_vectorized_function_inside_another():
    length = dynops.vectorize(lambda v: np.sqrt(v @ v), signature="(n)->()")
    check(lambda a: (length(a), length(a[0]) * 2), normal((5, 3, 4)))
