import array

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import dynops
from dynops.core.dtypes import as_dtype
from dynops.runtime.cpu.arrays import as_array
from tests.support import assert_same_bits, random

X = random((2, 300))


def stft(x, **options):
    return dynops.stft(x, 32, **options)


class OnlyDlpack:
    def __init__(self, array, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device


class JaxTracer:
    __module__ = "jax._src.interpreters.partial_eval"

    def __dlpack__(self): ...


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, OnlyDlpack, memoryview])
def test_arrays_come_in_without_a_copy(wrap):
    view = X[:, ::2]
    assert np.shares_memory(as_array(wrap(view), "stft", "x"), X)
    result = stft(wrap(view))
    assert type(result) is (torch.Tensor if wrap is torch.from_numpy else np.ndarray)
    assert_same_bits(np.asarray(result), stft(view.copy()))


def test_read_only_memory_mapped_file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    result = stft(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert type(result) is np.ndarray
    assert_same_bits(result, stft(X))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_byte_swapped(dtype):
    x, window = random(300, dtype), random(32, dtype)
    swapped = [a.astype(a.dtype.newbyteorder()) for a in (x, window)]
    assert_same_bits(stft(swapped[0], window=swapped[1]), stft(x, window=window))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_byte_swapped_out(dtype):
    x = random(300, dtype)
    expected = stft(x)
    out = np.empty(expected.shape, expected.dtype.newbyteorder())
    assert stft(x, out=out) is out
    assert_same_bits(out.astype(expected.dtype), expected)


def test_dlpack_in_bfloat16_and_in_pinned_memory():
    x = torch.from_numpy(X).bfloat16()
    assert_same_bits(stft(OnlyDlpack(x)), stft(x).numpy())
    assert_same_bits(stft(OnlyDlpack(X, device=(3, 0))), stft(X))


def test_misaligned_field_of_a_packed_record():
    records = np.zeros(300, [("flag", "u1"), ("sample", "f4")])
    records["sample"] = X[0]
    assert_same_bits(stft(records["sample"]), stft(X[0]))


def test_lists_are_double_precision_and_buffers_keep_their_type():
    assert_same_bits(stft([*range(50)], window=[1] * 32), stft(np.arange(50.0)))
    assert_same_bits(stft(array.array("f", X[0])), stft(X[0]))


def test_bfloat16_tensor():
    x = torch.from_numpy(X).bfloat16()
    assert_same_bits(stft(x).numpy(), stft(X.astype(as_dtype("bfloat16"))))


def test_conjugate_and_negative_views():
    z = torch.from_numpy(random(300, "complex64"))
    assert torch.equal(stft(z.conj()), stft(z.conj_physical()))
    assert torch.equal(stft(z.conj().imag), stft(-z.imag))
    with pytest.raises(dynops.Error, match="written in place"):
        stft(z, out=stft(z).conj())


def test_a_gradient_is_never_dropped_silently():
    x, window = torch.from_numpy(X), torch.ones(32)
    for leaf in (x, window):
        leaf.requires_grad_()
        assert stft(x, window=window).requires_grad
        with pytest.raises(dynops.Error, match="requires a gradient"):
            dynops.plan("stft", X, window.detach(), n_fft=32).run(x, window)
        with torch.no_grad():
            assert_same_bits(stft(x, window=window).numpy(), stft(X))
        leaf.requires_grad_(False)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # from PyTorch's own forward mode
def test_nor_is_a_forward_mode_gradient():
    x = torch.from_numpy(X)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        assert_same_bits(forward_ad.unpack_dual(stft(dual)).tangent.numpy(), stft(X))
        with pytest.raises(dynops.Error, match="requires a gradient"):
            dynops.plan("stft", X, n_fft=32).run(dual)


def test_autograd_notices_an_overwritten_tensor():
    out = stft(torch.from_numpy(X))
    loss = (out * torch.ones(1, requires_grad=True)).abs().sum()
    assert stft(torch.from_numpy(X), out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        x, out = torch.tensor(X), torch.empty(2, 17, 38, dtype=torch.complex64)
        assert_same_bits(stft(x, out=out).numpy(), stft(X))


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (JaxTracer(), "traced by JAX.*pure_callback"),
        (torch.ones(300).to_sparse(), "must be dense"),
        (OnlyDlpack(X, device=(2, 0)), "not in CPU memory"),
        (np.ma.masked_less(X, 0), "masked"),
        ([[1.0], [2.0, 3.0]], "cannot be read as an array"),
        ([np.ones(300, "int16")] * 2, "x has dtype int16"),
        ("speech.wav", "x has dtype <U10"),
        ({"a": 1}, "x has dtype object"),
    ],
)
def test_what_is_no_dense_cpu_array(x, words):
    with pytest.raises(dynops.Error, match=words):
        stft(x)
