import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dynops
from dynops.core.spec import spec_of
from dynops.kit.verify.accuracy import exact_results
from dynops.ops.audio.stft.op import STFT
from tests.support import four_ulp, random, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:A window was not provided")


@st.composite
def calls(draw):
    n_fft = draw(st.integers(1, 48) | st.sampled_from([74, 256, 400, 512]))
    dtype = draw(st.sampled_from(["float32", "float64", "complex64", "complex128"]))
    shape = (*draw(st.lists(st.integers(1, 3), max_size=1)), draw(st.integers(1, 4 * n_fft + 20)))
    win_length, center = draw(st.none() | st.integers(1, n_fft)), draw(st.booleans())
    precision = ["float32", "complex64"] if dtype in ("float32", "complex64") else ["f8", "c16"]
    window_dtype = draw(st.none() | st.sampled_from(precision))
    window = window_dtype and torch.from_numpy(random(win_length or n_fft, window_dtype, 1))
    return torch.from_numpy(random(shape, dtype)), {
        "n_fft": n_fft,
        "hop_length": draw(st.integers(1, 2 * n_fft) | (st.none() if n_fft > 3 else st.nothing())),
        "win_length": win_length,
        "window": window,
        "center": center,
        "pad_mode": draw(st.sampled_from(["reflect", "constant", "replicate", "circular"])),
        "normalized": draw(st.booleans()),
        "onesided": draw(st.none() | st.booleans()),
        "align_to_window": None if center else draw(st.none() | st.booleans()),
    }


@settings(max_examples=600)
@given(calls(), st.booleans())
def test_same_results_and_same_refusals(call, return_complex):
    x, options = call
    if "align_to_window" not in torch.stft.__code__.co_varnames:  # it came with PyTorch 2.7
        del options["align_to_window"]
    try:
        expected = torch.stft(x, **options, return_complex=True)
    except RuntimeError:
        assume(
            not options.get("align_to_window")
        )  # we take more of these; see test_known_values.py
        with pytest.raises(dynops.Error):
            dynops.stft(x, **options)
        return
    expected = expected if return_complex else torch.view_as_real(expected)
    result = dynops.stft(x, **options, return_complex=return_complex)
    assert result.dtype == expected.dtype
    # Against the largest that a bin could be: a few bins can cancel to nearly nothing.
    window = options["window"]
    scale = x.abs().max() * (1 if window is None else window.abs().max()) * options["n_fft"] ** 0.5
    assert result.shape == expected.shape
    # On some CPUs PyTorch's float64 is 40 ulp off, so it vouches for a reference that is exact.
    arrays = {"x": x.numpy()} | ({} if window is None else {"window": window.numpy()})
    given = options | {name: spec_of(array) for name, array in arrays.items()}
    call = STFT.prototype.check(STFT.prototype.bind((), given | {"return_complex": return_complex}))
    (exact,) = exact_results(STFT, call, arrays)
    assert abs(expected.numpy() - exact).max() <= 4 * four_ulp("float32") * scale
    assert abs(result.numpy() - exact).max() <= 4 * four_ulp(result.numpy().dtype) * scale


def test_same_memory_layout():
    x = torch.from_numpy(random((3, 4000)))
    ours, theirs = dynops.stft(x, 400), torch.stft(x, 400, return_complex=True)
    assert ours.stride() == theirs.stride()
    assert relative_error(ours.numpy(), theirs.numpy()) < four_ulp("float32")


@pytest.mark.parametrize("n_fft", [64, 401, 1024])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_sample_spoils_only_its_own_frames(n_fft, poison):
    x = torch.from_numpy(random((2, 20 * n_fft)))
    x[0, 7 * n_fft + 3] = poison
    ours, theirs = dynops.stft(x, n_fft), torch.stft(x, n_fft, return_complex=True)
    assert torch.equal(ours.isfinite().all(dim=1), theirs.isfinite().all(dim=1))
