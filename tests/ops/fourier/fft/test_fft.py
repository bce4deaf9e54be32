"""The four transforms against SciPy's in a wider dtype."""

import dask.array as da
import numpy as np
import pytest
import scipy.fft

import dynops
from dynops.core.dtypes import complex_dtype
from tests.support import (
    THOROUGH,
    assert_same_bits,
    four_ulp,
    random,
    relative_error,
    skip_unless_wider,
    wider,
)

NAMES = "fft", "ifft", "rfft", "irfft"
each_name = pytest.mark.parametrize("name", NAMES)


def signals(name, shape, real="float32"):
    return random(shape, real if name == "rfft" else complex_dtype(np.dtype(real)))


def exact(name, x, *arguments):
    return getattr(scipy.fft, name)(x.astype(np.promote_types(x.dtype, wider(x.dtype))), *arguments)


# Bundles, Rader's and Bluestein's methods, folds, and four steps with and without ragged bundles.
# The last two are Bluestein's by four steps.
LENGTHS = [1, 2, 3, 4, 15, 32, 37, 74, 1024, 2018, 3375, 3600, 1 << 16, 88_339, 2 * 65_539]
LENGTHS += [*range(5, 70), 401, 1009, 4410, 44_100, 160_000, 176_543, 1 << 20] * THOROUGH


@each_name
@pytest.mark.parametrize("n", LENGTHS)
@pytest.mark.parametrize("real", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_any_length(name, n, real):
    if n > 1 << 16:  # SciPy's own Bluestein errs by more than the bound
        skip_unless_wider(real)
    x = signals(name, (17 if n < 100 else 2, n), real)
    for norm in (None, "ortho", "forward"):
        found = getattr(dynops, name)(x, n, -1, norm)
        assert relative_error(found, exact(name, x, n, -1, norm)) <= four_ulp(real)
    assert_same_bits(getattr(dynops, name)(x[1], n, -1, norm), found[1])


@each_name
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("n", [None, 15, 32, 1024])
def test_any_axis_is_cut_or_padded(name, axis, n):
    x = signals(name, (17, 33, 16))
    found = getattr(dynops, name)(x, n, axis)
    assert relative_error(found, exact(name, x, n, axis)) <= four_ulp("float32")
    assert found.strides[axis] == found.itemsize


@each_name
@pytest.mark.parametrize(
    ("length", "n"),
    [(1 << 18, 1 << 18), (50_001, 1 << 18), (9, 9 * 5**6), (88_339, 88_339), (99, 2 * 65_539)],
)
def test_threads_that_share_one_signal_give_its_bits(name, length, n):
    x = signals(name, (2, length))
    shared = dynops.plan(name, x, n=n, norm="ortho", threads=3)
    assert "of a signal" in shared.explain()
    assert_same_bits(shared.run(x), dynops.plan(name, x, n=n, norm="ortho", threads=1).run(x))


@pytest.mark.parametrize("n", [2, 15, 32, 37, 74, 1024, 2018, 3375, 3600, 88_339, 2 * 65_539])
def test_the_bins_that_have_no_mirror_are_real(n):
    ends = [0, n // 2][: 2 - n % 2]
    bins = dynops.rfft(random((2, n)))
    assert not bins[:, ends].imag.any()
    expected = dynops.irfft(bins, n)
    bins.imag[:, ends] = np.nan
    assert_same_bits(dynops.irfft(bins, n), expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i2", "int64", "float16", ">f4"])
def test_the_dtypes_are_numpys(dtype):
    x = abs(random(32)).round().astype(dtype)
    found, expected = dynops.fft(x), scipy.fft.fft(x.astype(np.longdouble))
    assert found.dtype == ("complex64" if x.dtype.kind == "f" else "complex128")
    assert relative_error(found, expected) <= four_ulp(found.dtype)


def test_an_inverse_gives_no_negative_zeros():
    for n in (4, 1024):
        assert (np.angle(dynops.ifft(np.full(n, -1, "complex64"))[0]) > 0).all()


@pytest.mark.parametrize("n", [32, 1024, 3600])
def test_the_ends_of_the_range(n):
    faint = random(n, "complex64") * np.float32(1e-36)
    assert relative_error(dynops.ifft(faint), exact("ifft", faint)) <= four_ulp("float32")
    loud = np.eye(1, n, dtype="float32") * np.float32(3e38)
    assert relative_error(dynops.rfft(loud), exact("rfft", loud)) <= four_ulp("float32")


def test_out_may_overlap_x():
    x = random((32, 32), "complex64")
    for view in (lambda y: y, np.transpose, np.flipud):
        out = view(y := x.copy())
        assert dynops.fft(y, out=out) is out
        assert_same_bits(out, dynops.fft(x))


@each_name
def test_dask(name):
    x = signals(name, (5, 20, 3))
    lazy = getattr(dynops, name)(da.from_array(x, (2, 7, 2)), 32, 1)
    assert lazy.numblocks == (3, 1, 2)
    assert_same_bits(lazy.compute(), getattr(dynops, name)(x, 32, 1))


@each_name
@pytest.mark.parametrize(("n", "axis", "norm"), [(4, 0, None), (3, 1, "ortho"), (15, 1, "forward")])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_derivatives(name, n, axis, norm):
    import torch

    def ours(x):
        return getattr(dynops, name)(x, n, axis, norm)

    x = torch.from_numpy(signals(name, (2, 5), "float64")).requires_grad_()
    assert torch.autograd.gradcheck(ours, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(ours, x, fast_mode=True)
    torch.testing.assert_close(torch.vmap(ours, 2)(torch.stack([x, 2 * x], 2))[1], 2 * ours(x))
