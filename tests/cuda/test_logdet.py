import numpy as np
import pytest
import torch

import dynops
from tests.cuda.support import GPU, check, on_gpu, run
from tests.ops.linalg.support import conditioned, wilkinson
from tests.support import assert_same_bits, random, relative_error, thorough


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        *((n, "float32") for n in (0, 1, 3, 7, 13, 70)),
        (5, "float16"),
        (6, "float64"),
        (5, "complex64"),
        (35, "complex128"),
        *(
            on_gpu(n, "float32")
            for n in (2, 4, 6, 8, 12, 16, 17, 24, 32, 33, 48, 64, 65, 300, 1100)
        ),
        *(on_gpu(n, dtype) for n in (4, 16, 32, 100) for dtype in ("float64", "complex64")),
    ],
)
@pytest.mark.slow
def test_random_matrices(n, dtype):
    a = random((3 if n > 32 else 37, n, n), dtype)
    if a.dtype.kind != "c":
        check("slogdet", a)
        return
    (sign, log), exact = run("slogdet", a), np.linalg.slogdet(a.astype(complex))
    # Each pivot adds its own rounding to the phase.
    assert np.median(abs(sign - exact.sign)) <= 2 * n * np.finfo(dtype).eps
    assert np.median(abs(log / exact.logabsdet - 1)) <= 4 * np.finfo(dtype).eps


@pytest.mark.parametrize(("n", "dtype"), [(7, "float32"), (70, "float32"), (35, "complex128")])
@pytest.mark.slow
def test_equal_rows_are_singular(n, dtype):
    a = random((4, n, n), dtype)
    a[0, 1], a[1, -1], a[2] = a[0, 0], a[1, 2], a[2].real > 0
    a[2, 3] = np.where(a[2, -2] == 0, -0.0, 1)
    a[3, -1, 1:] = a[3, 2, 1:]  # these two differ in one entry
    signs, logs = run("slogdet", a)
    assert (signs[:3].tolist(), logs[:3].tolist()) == ([0] * 3, [-np.inf] * 3)
    assert logs[3] == pytest.approx(np.linalg.slogdet(a[3].astype(complex))[1], rel=1e-5)


@pytest.mark.parametrize(
    ("a", "sign", "log"),
    [
        (2e-6 * np.eye(16), 1, -209.95781),
        (1e6 * np.eye(16), 1, 221.04817),
        ([[0, 1], [1, 0]], -1, 0),
        ([[1, 2], [2, 4]], 0, -np.inf),
        ([[41, 1], [41, 1]], 0, -np.inf),
        ([[0, 1], [0, 2]], 0, -np.inf),
        ([[2e-40, 1e-40], [1e-40, 2e-40]], 1, -183.1082),
        ([[3e38, 3e38], [-3e38, 3e38]], 1, 177.88684),
        ([[1e30, 1e30], [1e-30, 2e-30]], 1, 0),
        ([[1e-30, 2e-30], [1e30, 1e30]], -1, 0),
        ([[1e-30, 0, 0], [7, -1e-30, 0], [3, 5, 1e-30]], -1, -207.23266),
        ([[1, np.nan], [0, 1]], np.nan, np.nan),
        ([[np.inf, 0], [0, -1]], -1, np.inf),
        (wilkinson(13), 1, 12 * np.log(2)),
        on_gpu(wilkinson(200), 1, 137.936),
        on_gpu(1e-30 * np.eye(100)[::-1], 1, -6907.7553),
    ],
)
@pytest.mark.slow
def test_extreme_matrices_leave_their_neighbours_alone(a, sign, log):
    batch = np.stack([np.eye(len(a)), a, np.eye(len(a))]).astype("float32")
    signs, logs = run("slogdet", batch)
    np.testing.assert_array_equal(signs, [1, sign, 1])
    np.testing.assert_allclose(logs, [0, log, 0], rtol=3e-6, atol=1e-7)


@pytest.mark.slow
def test_logdet_of_negative_and_complex_determinants():
    assert np.isnan(run("logdet", np.array([[0, 1], [1, 0]], "float32")))
    entries = np.array([2j, -3, -1j, 1, 1e-30 - 1e-30j, -1 + 0.01j], "complex64")
    logs = run("logdet", entries[:, None, None])
    np.testing.assert_allclose(logs, np.log(entries.astype(complex)), rtol=2e-7)


@pytest.mark.parametrize("n", [7, on_gpu(32), on_gpu(150)])
def test_a_matrix_has_the_same_bits_in_any_batch_and_layout(n):
    a = random((70, n, n))
    logs = run("slogdet", a)[1]
    assert_same_bits(run("slogdet", a[69:])[1], logs[69:])
    assert_same_bits(run("slogdet", np.asfortranarray(a))[1], logs)


@pytest.mark.parametrize("dtype", ["bool", "int64", thorough("int8"), thorough("uint16")])
@pytest.mark.slow
def test_integers(dtype):
    a = np.array([[[1, 1, 0], [0, 1, 1], [1, 0, 1]], [[0, 1, 0], [1, 0, 0], [0, 0, 1]]], dtype)
    signs, logs = run("slogdet", a)
    assert signs.tolist() == [1, -1]
    np.testing.assert_allclose(logs, [np.log(2), 0], rtol=1e-15)


def test_uneven_batches_and_strided_results():
    a = random((3, 4, 5, 5))
    for found, expected in zip(
        run("slogdet", a[:, :3], strided=True), run("slogdet", a), strict=True
    ):
        assert_same_bits(found, expected[:, :3])


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        *((n, "float32") for n in (1, 3, 8, 11)),
        *(thorough(*case) for case in [(37, "float32"), (6, "complex64"), (19, "complex128")]),
        (5, "float16"),
        *(
            on_gpu(n, dtype)
            for n in (16, 32, 64, 300)
            for dtype in ("float32", "float64", "complex64")
        ),
    ],
)
@pytest.mark.slow
def test_the_gradient(n, dtype):
    a = np.linalg.qr(random((3, n, n), "complex128" if "complex" in dtype else "float64"))[
        0
    ].astype(dtype)
    scale = random(3, np.result_type(dtype, "float32"), 1)
    exact = scale[:, None, None] * np.linalg.inv(a.astype(complex)).swapaxes(-1, -2).conj()
    # A pivot's growth in an orthogonal matrix is about sqrt(n), and so is that of n roundings.
    assert (
        relative_error(run("logdet_gradient", a, scale), exact)
        <= max(n, 2) * np.finfo(scale.dtype).eps
    )


@pytest.mark.parametrize("n", [2, 17])
@pytest.mark.slow
def test_the_gradient_of_extreme_matrices(n):
    a = np.stack([np.ones((n, n)), 1e200j * np.eye(n), 1e-200 * np.eye(n)])
    found = run("logdet_gradient", a, np.array([0, 1, 1], complex))
    np.testing.assert_allclose(found, np.multiply.outer([0, 1e-200j, 1e200], np.eye(n)), rtol=1e-15)


def gradient_of_det(a):
    leaf = torch.tensor(a, device=GPU.device, requires_grad=True)
    return torch.autograd.grad(dynops.det(leaf).sum(), leaf)[0].cpu().numpy()


@pytest.mark.slow
@pytest.mark.usefixtures("tensors_are_on_gpu")
def test_cofactors_of_a_column_of_zeros_beside_columns_in_other_units(launches):
    found = gradient_of_det(np.float32([[1e3, 0, 1e-3], [2e3, 0, 5e-3], [1e3, 0, 3e-3]]))
    np.testing.assert_allclose(found, np.outer([-1, 2, -3], [0, 1, 0]), rtol=3e-7, atol=1e-15)
    assert "factor_resident" in launches


@pytest.mark.slow
@pytest.mark.usefixtures("tensors_are_on_gpu")
@pytest.mark.parametrize("n", [4, 70])
def test_cofactors_of_a_nearly_singular_matrix(n):
    """The last pivot is mere rounding, which cancels only if both factors have the same LU."""
    left, sizes, right = np.linalg.svd(conditioned(1, n, "float64", 2)[0] * 1.5)
    a = ((left[:, :-1] * sizes[:-1]) @ right[:-1]).astype("float32")
    exact = np.linalg.det(left @ right) * sizes[:-1].prod() * np.outer(left[:, -1], right[-1])
    assert relative_error(gradient_of_det(a), exact) <= 4 * n * np.finfo("float32").eps
