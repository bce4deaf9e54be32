"""Both of PyTorch's exporters give standard ONNX, which agrees with dynops at other lengths."""

import contextlib
import io
import re
from functools import partial

import numpy as np
import pytest
import torch

import dynops
from dynops import fbank, log_mel, matmul, mfcc, spectrogram
from tests.support import random, relative_error, thorough

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore:Constant folding", "ignore:.*axis name"),
]
either_exporter = pytest.mark.parametrize("dynamo", [False, True])
mostly_older = pytest.mark.parametrize("dynamo", [False, thorough(True)])  # the newer is slow
stft = partial(dynops.stft, return_complex=False)
RATE = 16_000


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def skip_old_pytorch():
    if torch.__version__ < "2.9":
        pytest.skip("the newer exporter is not yet the default")


def exported(function, example, dynamo):
    """Export a function with every axis dynamic. Returns one that runs it in ONNX Runtime."""
    model, names = Model(function).eval(), [f"x{n}" for n in range(len(example))]
    if dynamo:
        skip_old_pytorch()
        shapes = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in example)
        program = torch.onnx.export(
            model, example, input_names=names, dynamic_shapes=(shapes,), dynamo=True, verbose=False
        )
        data = program.model_proto.SerializeToString()
    else:
        pairs = zip(names, example, strict=True)
        axes = {name: {n: f"{name}_{n}" for n in range(x.ndim)} for name, x in pairs}
        file = io.BytesIO()
        torch.onnx.export(model, example, file, input_names=names, dynamic_axes=axes, dynamo=False)
        data = file.getvalue()
    onnx.checker.check_model(data, full_check=True)
    assert {node.domain for node in onnx.load_from_string(data).graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options)
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_exports(functions, example, others, dynamo, tolerance=1e-5):
    run = exported(lambda *inputs: [f(*inputs) for f in functions], example, dynamo)
    for inputs in others:
        for function, found in zip(functions, run(*inputs), strict=True):
            expected = function(*inputs).detach().numpy()
            assert found.dtype == expected.dtype, function
            assert relative_error(found, expected) < tolerance, (function, inputs[0].shape)


def signal(*shape, dtype="float32"):
    return torch.from_numpy(random(shape, dtype) / 10)


def with_lengths(function):
    return lambda x, lengths: function(x, lengths=lengths)


mels, banks, cepstra = (partial(f, sample_rate=RATE) for f in (log_mel, fbank, mfcc))
USUAL = [
    partial(mels, preset="nemo"),
    partial(cepstra, preset="kaldi", snip_edges=False, use_energy=True),
    partial(spectrogram, n_fft=1024, window="hann", power=1, epsilon=1e-9, padding=384),
]
OTHERS = [
    partial(mels, preset="whisper"),
    partial(stft, n_fft=400, window="hann"),
    *(partial(mels, preset=name) for name in ("hifigan", "librosa")),
    partial(mels, preset="hifigan", center=True),
    partial(mels, preset="torchaudio", normalized=True, n_mels=40),
    partial(mels, n_fft=512, win_length=320, center=False, align_to_window=True, preemphasis=0.97),
    partial(mels, n_fft=74, filters=signal(7, 38).abs(), log="db", dynamic_range=9, pad_value=-3),
    partial(mels, norm_vars=True, norm_means=False, offset=1e-9, preemphasis=0.5),
    partial(mels, pad_value="silence", dynamic_range=5),
    partial(banks, n_mels=80, norm_means=True),
    partial(banks, use_energy=True, raw_energy=False, remove_dc_offset=False, use_power=False),
    partial(banks, sample_rate=22_050, snip_edges=False, use_log_fbank=False),
    partial(cepstra, preset="librosa", lifter=22),
    partial(spectrogram, n_fft=20, onesided=False, power=0.6, pad_mode="circular"),
    partial(stft, n_fft=401, hop_length=500, window=signal(401), normalized=True, center=False),
    partial(stft, n_fft=1155, win_length=99, pad_mode="replicate", onesided=False),
    partial(stft, n_fft=2 * 521, pad_mode="constant"),
]


@pytest.mark.parametrize(
    ("functions", "dynamo"),
    [
        ([*USUAL, *OTHERS[:2]], False),
        (USUAL[:2], True),
        thorough(OTHERS, False),
        thorough(USUAL + OTHERS, True),
    ],
)
def test_audio_at_any_length_and_batch(functions, dynamo):
    others = [(signal(3, 9001),), (signal(1, 1600),), (signal(2, 1759),)]
    assert_exports(functions, (signal(2, 4000),), others, dynamo)


@pytest.mark.parametrize(
    ("functions", "dynamo"),
    [([*USUAL, *OTHERS[:2]], False), thorough(OTHERS, False), thorough(USUAL + OTHERS, True)],
)
def test_audio_with_lengths(functions, dynamo):
    example = signal(2, 4000), torch.tensor([4000, 3000])
    others = [(signal(4, 6001), torch.tensor([1600, 0, 6001, 3333]))]
    assert_exports([*map(with_lengths, functions)], example, others, dynamo)


@pytest.mark.parametrize(
    ("dynamo", "dtype", "tolerance"),
    [
        thorough(False, "float64", 1e-12),
        thorough(False, "float16", 1e-5),
        thorough(True, "float16", 1e-5),
        thorough(True, "float64", 1e-6),  # that exporter rounds Python's numbers to float32
    ],
)
def test_audio_in_other_dtypes_and_ranks(dynamo, dtype, tolerance):
    for ranks in ((), (2, 3)):
        example, other = ((signal(*ranks, n, dtype=dtype),) for n in (2000, 3001))
        assert_exports([*USUAL, OTHERS[0]], example, [other], dynamo, tolerance)


@mostly_older
def test_silence_and_too_few_samples_for_a_frame(dynamo):
    tiny = partial(mels, n_fft=64, n_mels=8, pad_mode="constant", offset=1e-9, floor=0, power=1)
    functions = [lambda x: banks(x.short()), partial(tiny, epsilon=1e-12)]
    others = [(torch.zeros(2, n),) for n in (1, 399, 400, 560)]
    assert_exports(functions, (signal(2, 800),), others, dynamo)


@mostly_older
def test_normalised_silence_is_zero(dynamo):
    few = partial(mels, n_mels=3, floor=1e-5)  # whose rows end between a runtime's vectors
    functions = [partial(f, norm_vars=True) for f in (few, banks, cepstra, USUAL[0])]
    run = exported(lambda x: [f(x) for f in functions], (signal(2, 4000),), dynamo)
    for length in (560, 4000, 160_000):
        assert [np.abs(found).max() for found in run(torch.zeros(1, length))] == [0, 0, 0, 0]


@either_exporter
def test_layers(dynamo):
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 40), torch.nn.GELU(), torch.nn.Linear(40, 3, bias=False)
    net = dynops.nn.swap_linears(torch.nn.Sequential(*layers))
    run, x = exported(net, (signal(2, 5, 8),), dynamo), signal(3, 7, 8)
    assert relative_error(*run(x), net(x).detach()) < 1e-6


@mostly_older
def test_products(dynamo):
    half, packed = signal(8, 4).half(), dynops.pack(random((8, 4)))

    def products(x):
        rough = x.bfloat16()
        return [
            matmul(x, x, transpose_a=True, bias=x[0, 0]),
            matmul(x, half, out_dtype="float64"),
            matmul(rough, rough[0, 0], transpose_b=True, out_dtype="float32"),
            matmul(x, packed),
        ]

    found = exported(products, (signal(2, 5, 8),), dynamo)(x := signal(3, 7, 8))
    rough, weights = x.bfloat16().float(), torch.from_numpy(random((8, 4)))
    expected = x.mT @ x + x[0, 0], (x @ half.float()).double(), rough @ rough[0, 0], x @ weights
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.numpy().dtype
        assert relative_error(ours, theirs) < 1e-6


@mostly_older
def test_a_complex_result_is_for_the_newer_exporter(dynamo):
    refusal = pytest.raises(dynops.Error, match="Pass return_complex=False")
    with contextlib.nullcontext() if dynamo else refusal:
        functions = [lambda x: dynops.stft(x, 16).abs()]
        assert_exports(functions, (signal(2, 99),), [(signal(3, 50),)], dynamo)


def frozen():
    return dynops.nn.swap_linears(torch.nn.Sequential(torch.nn.Linear(500, 3)), frozen=True)


@either_exporter
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: dynops.resample(x, 2, 1), "resample cannot be exported to ONNX. Only nn.Linear"),
        thorough(lambda x: banks(x, dither=1), "fbank: dither=1 cannot be exported"),
        thorough(lambda x: banks(dynops.Clips([x[0]])), "Clips cannot be exported"),
        (frozen, "A frozen layer cannot be exported"),
        thorough(lambda x: dynops.rfft(x).abs(), "rfft cannot be exported"),
        thorough(lambda x: dynops.convolve(x, x), "convolve cannot be exported"),
        thorough(lambda x: dynops.svdvals(x[:, :2]), "svdvals cannot be exported"),
        thorough(lambda x: stft(x, 4099, pad_mode="constant"), "n_fft=4099 cannot be exported"),
        thorough(lambda x: stft(x, 0), "n_fft=0 must be at least 1"),
    ],
)
def test_what_cannot_be_exported_says_so(function, words, dynamo):
    with pytest.raises((dynops.Error, torch.onnx.OnnxExporterError), match=re.escape(words)):
        exported(frozen() if function is frozen else function, (signal(2, 500),), dynamo)


def test_a_captured_program_points_to_its_module():
    skip_old_pytorch()
    program = torch.export.export(Model(banks), (signal(2, 500),))
    with pytest.raises(torch.onnx.OnnxExporterError, match="Export the module itself"):
        torch.onnx.export(program, dynamo=True, verbose=False)
