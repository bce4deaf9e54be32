"""Tensors with no plain memory, in every place where an array can go."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.testing import assert_close

import dynops
from dynops.runtime.registry import all_built_in
from tests.kit_support import EXAMPLES
from tests.support import random

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def freed(x):
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


def escaped_from_vmap(x):
    kept = []
    torch.vmap(lambda each: kept.append(each) or each)(x[None])
    return kept[0]


KINDS = {
    "meta": lambda x: x.to("meta"),
    "meta parameter": lambda x: torch.nn.Parameter(x.to("meta"), x.is_floating_point()),
    "fake": lambda x: FakeTensorMode().from_tensor(x),
    "lenient fake": lambda x: FakeTensorMode(allow_non_fake_inputs=True).from_tensor(x),
    "sparse": lambda x: x.to_sparse(),
    "compressed": lambda x: torch.atleast_2d(x).flatten(1).to_sparse_csr(),
    "nested": lambda x: torch.nested.nested_tensor([x]),
    "jagged": lambda x: torch.nested.nested_tensor([torch.atleast_1d(x)], layout=torch.jagged),
    "mkldnn": lambda x: torch.atleast_1d(x).abs().float().to_mkldnn(),
    "quantised": lambda x: torch.quantize_per_tensor(x.abs().float(), 1, 0, torch.quint8),
    "freed": freed,
    "freed parameter": lambda x: freed(x).requires_grad_(x.is_floating_point()),
    "uninitialised": lambda x: torch.nn.UninitializedParameter(),
    "escaped": escaped_from_vmap,
    "functional": torch._to_functional_tensor,
}


def tensor(*shape, dtype="float32"):
    return torch.from_numpy(random(shape, dtype))


X, WINDOW, LENGTHS = tensor(2, 100), torch.hann_window(16), torch.tensor([100, 50])
A, SPECTRA, FILTERS = torch.eye(3) + 1, tensor(9, 5, dtype="complex64"), tensor(3, 9).abs()
SIGNAL = {"x": X, "window": WINDOW, "lengths": LENGTHS}

# Each operator's arrays, and its other arguments.
CALLS = {
    "stft": (SIGNAL, {"n_fft": 16}),
    "spectrogram": (SIGNAL, {"n_fft": 16}),
    "log_mel": (SIGNAL | {"filters": FILTERS}, {"sample_rate": 100, "n_fft": 16}),
    "fbank": ({"x": X, "lengths": LENGTHS}, {"sample_rate": 1000, "n_mels": 4}),
    "mfcc": (
        SIGNAL | {"filters": FILTERS},
        {"sample_rate": 100, "n_fft": 16, "n_mfcc": 2},
    ),
    "istft": (
        {"spec": SPECTRA[None], "window": WINDOW, "lengths": torch.tensor([4])},
        {"n_fft": 16},
    ),
    **{name: ({"x": X}, {}) for name in ("fft", "ifft", "rfft", "irfft")},
    "convolve": ({"x": X, "kernel": WINDOW}, {}),
    "resample": ({"x": X}, {"sample_rate": 1, "new_rate": 2}),
    "matmul": ({"a": A, "b": A, "bias": A[0]}, {}),
    "convert_layout": ({"x": tensor(1, 2, 3, 4)}, {"source": "NCHW", "target": "NHWC"}),
    **{name: ({"a": A, "b": A}, {}) for name in ("solve", "solve_triangular", "lstsq")},
    **{name: ({"a": A}, {}) for name in ("eigh", "eigvalsh", "svd", "svdvals", "qr", "expm")},
    **{name: ({"a": A}, {}) for name in ("det", "logdet", "slogdet", "inv", "cholesky")},
}
CALLS["solve_triangular"][1]["upper"] = True


def listed(results):
    return [*results] if isinstance(results, tuple | list) else [results]


def check(function, arrays, kind):
    """Put each array in turn in that form. The result is right, has no data, or is refused."""
    expected = listed(function(**arrays))
    for name, array in arrays.items():
        try:
            found = listed(function(**arrays | {name: KINDS[kind](array)}))
        except dynops.Error:
            continue
        for own, right in zip(found, expected, strict=True):
            if isinstance(own, FakeTensor) or getattr(own, "is_meta", False):
                assert own.shape == right.shape
            else:
                assert_close(own, right)


def test_no_operator_is_left_out():
    for operator in all_built_in():
        if hasattr(dynops, operator.name):
            inputs = {each.name for each in operator.prototype.inputs}
            assert inputs == {*CALLS[operator.name][0]}, operator.name


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_each_input_of_each_operator(name, kind):
    arrays, settings = CALLS[name]
    check(lambda **own: getattr(dynops, name)(**own, **settings), arrays, kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_out_is_refused(name, kind):
    function, (arrays, settings) = getattr(dynops, name), CALLS[name]
    *others, last = listed(function(**arrays, **settings))
    function(**arrays, **settings, out=(*others, last))
    with pytest.raises(dynops.Error):
        function(**arrays, **settings, out=(*others, KINDS[kind](last)))


@pytest.mark.parametrize("first", [torch.ones(100), np.ones(100), torch.ones(100).requires_grad_()])
def test_a_window_on_the_meta_device_is_refused(first):
    with pytest.raises(dynops.Error, match="stft: window is on device meta"):
        dynops.stft(first, 16, window=torch.hann_window(16, device="meta"))


def test_a_signal_on_the_meta_device_gives_shapes_with_a_real_window():
    assert dynops.stft(X.to("meta"), 16, window=WINDOW, lengths=LENGTHS).is_meta


def planned(a, out, workspace):
    return dynops.plan("logdet", torch.eye(70)).run(a, out=out, workspace=workspace).clone()


def launched(a, out, workspace):
    with dynops.Stream() as stream:
        dynops.plan("logdet", torch.eye(70)).launch(a, out=out, workspace=workspace, stream=stream)
    return out.clone()


WRITTEN = {"a": 2 * torch.eye(70), "out": torch.empty(()), "workspace": torch.empty(1 << 16)}
OTHERS = {
    "plan": (lambda a: dynops.plan("inv", a).run(A), {"a": A}),
    "run": (planned, WRITTEN),
    "launch": (launched, WRITTEN),
    "pack": (lambda b: dynops.matmul(A, dynops.pack(b)), {"b": A}),
    "a user's": (lambda x: dynops.load(EXAMPLES / "softmax")(x), {"x": X}),
    "clips": (
        lambda a, b, window: [*dynops.stft(dynops.Clips([a, b]), 16, window=window)],
        {"a": X[0], "b": X[1, :50], "window": WINDOW},
    ),
    "window function": (lambda w: dynops.stft(X, 16, window=lambda n: w), {"w": WINDOW}),
    "list": (lambda a: dynops.det([a, A]), {"a": A}),
    "attribute": (lambda hop: dynops.stft(X, 16, hop), {"hop": torch.tensor(4)}),
    "frame_count": (lambda n: dynops.frame_count(n, 16), {"n": LENGTHS}),
    "mel_filters": (lambda out: dynops.mel_filters(100, 16, 3, out=out), {"out": FILTERS + 0}),
    "StreamingStft": (
        lambda x, window: dynops.StreamingStft(16, window=window).push(x),
        {"x": X, "window": WINDOW},
    ),
    "StreamingLogMel": (
        lambda x, filters: dynops.StreamingLogMel(100, n_fft=16, filters=filters).push(x),
        {"x": X, "filters": FILTERS},
    ),
    "StreamingFbank": (lambda x: dynops.StreamingFbank(1000, n_mels=4).push(x), {"x": X}),
    "StreamingIstft": (
        lambda x, window: dynops.StreamingIstft(16, window=window).push(x),
        {"x": SPECTRA, "window": WINDOW},
    ),
}


REFUSED_BY_PYTORCH = [("clips", "escaped"), ("attribute", "uninitialised")]


@pytest.mark.parametrize(
    ("name", "kind"), [(n, k) for n in OTHERS for k in KINDS if (n, k) not in REFUSED_BY_PYTORCH]
)
def test_each_array_of_each_class(name, kind):
    check(*OTHERS[name], kind)


def test_a_shrunken_storage_is_refused():
    x = torch.ones(3, 1009, dtype=torch.bfloat16)
    x.untyped_storage().resize_(8)
    with pytest.raises(dynops.Error, match="resized to 8"):
        dynops.StreamingStft(16).push(x)
