"""The convolution against direct sums in a wider dtype."""

import dask.array as da
import numpy as np
import pytest
import scipy.signal

import dynops
from dynops.ops.audio.blocks.settings import MOST_DIRECT_TAPS, convolution_blocks
from tests.support import assert_same_bits, four_ulp, random, relative_error, thorough

each_mode = pytest.mark.parametrize("mode", ["full", "same", "valid"])
TAPS = [1, 2, MOST_DIRECT_TAPS, MOST_DIRECT_TAPS + 1, 64, 65, 300]


@each_mode
@pytest.mark.parametrize("taps", [*TAPS, *map(thorough, [1024, 1025, 2049, 9000])])
def test_lengths_at_the_edges_of_blocks(mode, taps):
    hop, kernel = convolution_blocks(taps).hop, random(taps, seed=1)
    edges = {hop - taps + 1, hop, 2 * hop, taps}
    for length in {max(edge + step, 9) for edge in edges for step in (-1, 0, 1)}:
        x = random(length)
        exact = scipy.signal.convolve(x.astype("f8"), kernel.astype("f8"), mode, "direct")
        found = dynops.convolve(x, kernel, mode)
        # One result alone may cancel to far less than its terms.
        size = max(np.linalg.norm(exact), np.linalg.norm(kernel) * x.std() * len(exact) ** 0.5)
        assert found.shape == exact.shape
        assert np.linalg.norm(found - exact) <= four_ulp("float32") * size


def test_a_kernel_far_beyond_the_caches():
    x, kernel = random(150_000), random(100_000, seed=1)
    exact = scipy.signal.fftconvolve(x.astype("f8"), kernel.astype("f8"))
    assert relative_error(dynops.convolve(x, kernel), exact) <= four_ulp("float32")


@pytest.mark.parametrize("taps", [5, 300])
def test_each_signal_has_the_bits_that_it_has_alone(taps):
    x, kernels = random((2, 1, 5000)), random((3, taps), seed=1)
    found = dynops.convolve(x, kernels)
    for row, column in np.ndindex(2, 3):
        assert_same_bits(found[row, column], dynops.convolve(x[row, 0], kernels[column]))


@pytest.mark.parametrize("taps", [5, 300])
def test_a_nan_spoils_only_its_own_blocks(taps):
    x, kernel, blocks = random((3, 20_000)), random(taps), convolution_blocks(taps)
    clean = dynops.convolve(x, kernel)
    x[1, 9000] = np.nan
    found = dynops.convolve(x, kernel)
    rows, spoiled = np.nonzero(found != clean)
    assert {*rows} == {1}
    assert np.isnan(found[1, 9000 : 9000 + taps]).all()
    assert {*spoiled // blocks.hop} <= {9000 // blocks.hop, (9000 + taps - 1) // blocks.hop}


@each_mode
@pytest.mark.parametrize(("length", "taps"), [(30_000, 5), (9000, 64), (50, 300), (30_000, 300)])
def test_dask_gives_the_same_bits(mode, length, taps):
    x, kernels = random((3, length)), random((2, 1, taps), seed=1)
    lazy = dynops.convolve(da.from_array(x, (2, 777)), da.from_array(kernels, (1, 1, 40)), mode)
    assert lazy.numblocks[-1] > 1 or length < taps
    assert_same_bits(lazy.compute(scheduler="synchronous"), dynops.convolve(x, kernels, mode))


@each_mode
@pytest.mark.parametrize(
    ("signal", "kernel"),
    [
        (((2, 1, 9), "float64"), ((3, 4), "float64")),
        ((4, "complex128"), (7, "complex128")),
        ((1100, "float64"), (22, "complex128")),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_derivatives(mode, signal, kernel):
    import torch

    def ours(x, kernel):
        return dynops.convolve(x, kernel, mode)

    pair = [torch.from_numpy(random(*each) / 10).requires_grad_() for each in (signal, kernel)]
    checks = {"fast_mode": pair[0].numel() > 99, "check_batched_grad": True}
    assert torch.autograd.gradcheck(ours, pair, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(ours, pair, fast_mode=True)
