"""Every operator answers on the GPU as on the CPU, for NaN, infinities and the ends of the range.

`special_values.py` says how the answers are compared.
"""

import numpy as np
import pytest

import dynops
from dynops.core.dtypes import as_dtype
from dynops.runtime.registry import all_built_in
from tests.cuda import special_matrices
from tests.cuda.special_values import Row, disagreement, special_numbers, with_entry
from tests.cuda.support import run
from tests.support import random

OPERATORS = {operator.name: operator for operator in all_built_in()}
INFINITE = ("inf", "-inf")
OVERFLOWING = (*INFINITE, "largest", "-largest")


def with_each_number(array, index):
    """An array with each special number at one index, and a few other ways to change it."""
    numbers = special_numbers(array.dtype)
    cases = {name: with_entry(array, index, value) for name, value in numbers.items()}
    faint = (array.astype(np.result_type(array.dtype, "float32")) / 10) * numbers["subnormal"]
    return cases | {"all subnormal": faint.astype(array.dtype), "zeros": np.zeros_like(array)}


def stacked(cases):
    return [*cases], np.stack([*cases.values()])


def products(dtype_name):
    """The ordinary entries are positive, so nothing cancels and each element is judged alone."""
    dtype = as_dtype(dtype_name)
    a, b = (
        (abs(random(shape, "float64", seed)) / 400 + 0.3).astype(dtype)
        for seed, shape in enumerate([(8, 40), (40, 8)])
    )
    pairs = {f"{name} in a": (x, b) for name, x in with_each_number(a, (1, 35)).items()}
    pairs |= {f"{name} in b": (a, x) for name, x in with_each_number(b, (2, 1)).items()}
    numbers, identity = special_numbers(dtype), np.eye(40, 8).astype(dtype)
    for name, value in numbers.items():
        pairs[f"{name} by 1 and 0"] = with_entry(a, (1, 2), value), identity
    pairs |= {
        "inf - inf": (with_entry(a, (1, [0, 39]), [np.inf, -np.inf]), b),
        "overflow": (with_entry(a, 1, numbers["largest"]), b),
        "subnormal by largest": (
            np.full_like(a, numbers["subnormal"]),
            np.full_like(b, numbers["largest"]),
        ),
        "zero row and column": (with_entry(a, 1, 0), with_entry(b, (..., 2), 0)),
        "equal rows": (with_entry(a, 1, a[0]), b),
    }
    inputs = tuple(np.stack(each) for each in zip(*pairs.values(), strict=True))
    return Row("matmul", dtype_name, [*pairs], inputs, {}, is_quick=dtype_name == "float32")


def signals(
    operator, title, dtype="float32", samples=200, pooled=(-2,), unordered=INFINITE, **attributes
):
    cases, x = stacked(with_each_number(random(samples, dtype), samples // 2 + 1))
    window = attributes.pop("window", None)
    inputs = (x, window) if window else (x,)
    # The window rounds each subnormal sample, and a bin adds up n_fft of those errors.
    least_bin = float(np.finfo(dtype).smallest_normal) * attributes.get("n_fft", 1) ** 0.5
    comparison = {"unordered": unordered, "least_size": least_bin ** attributes.get("power", 1)}
    return Row(operator, f"{title} {dtype}", cases, inputs, attributes, pooled, **comparison)


def gradients(operator, ones, **attributes):
    """The special numbers are in the signal, under a gradient of ones of this shape."""
    row = signals(f"{operator}_gradient", "of ones", pooled=(-1,), **attributes)
    absent = [None] * (len(OPERATORS[row.operator].prototype.inputs) - len(row.inputs) - 1)
    grad = np.ones((len(row.cases), *ones), "float32")
    return row._replace(inputs=(*row.inputs, *absent, grad))


def spectra(operator, n_fft, dtype="complex64"):
    spec = random((n_fft // 2 + 1, 9), dtype)
    ignored = {"NaN as bin 0's imaginary part": with_entry(spec, (0, 4), complex(1, np.nan))}
    cases, spec = stacked(with_each_number(spec, (3, 4)) | ignored)
    inputs, attributes = (spec, "hamming"), {"n_fft": n_fft, "hop_length": n_fft // 2}
    # A bin and its mirror image add up to twice the largest number before the sum is scaled.
    return Row(operator, f"{n_fft} {dtype}", cases, inputs, attributes, (-1,), 8, OVERFLOWING)


def lines(operator, *others, dtype="float32", length=32, **attributes):
    cases, x = stacked(with_each_number(random(length, dtype), 5))
    comparison = {
        "unordered": OVERFLOWING,
        "least_size": float(np.finfo(dtype).smallest_normal) * 40,
    }
    return Row(operator, dtype, cases, (x, *others), attributes, (-1,), **comparison)


def images(dtype):
    cases, x = stacked(with_each_number(random((3, 4, 5), dtype), (1, 2, 3)))
    return Row("convert_layout", dtype, cases, (x,), {"source": "NCHW", "target": "NHWC"}, ulps=0)


FRAMES = {"n_fft": 32, "hop_length": 16, "window": "hamming"}
MELS = {"sample_rate": 8000, "n_mels": 6}
KALDI = MELS | {"frame_length": 4, "frame_shift": 2}
ROWS = [
    *map(products, ("float16", "bfloat16", "float32", "float64", "complex64")),
    signals("stft", "fft", **FRAMES)._replace(is_quick=True),
    signals("stft", "fft", "float64", **FRAMES),
    signals("stft", "dft", **FRAMES, strategy="dft"),
    signals("stft", "Bluestein", **FRAMES | {"n_fft": 37}, strategy="fft"),
    *(signals("spectrogram", f"power {p}", **FRAMES, power=p) for p in (2.0, 1.0, 0.6)),
    signals("log_mel", "plain", **FRAMES, **MELS),
    signals("log_mel", "subnormal floor", **FRAMES, **MELS, power=1.0, floor=1e-44),
    signals("log_mel", "Whisper", samples=1600, sample_rate=16_000, preset="whisper"),
    signals("log_mel", "normalised", **FRAMES, **MELS, pooled=(-2, -1), norm_means=True),
    signals("mfcc", "with a range", **FRAMES, **MELS, n_mfcc=4, dynamic_range=8)._replace(
        is_quick=True
    ),
    # The pre-emphasis takes the bins to twice the largest number, within the transform.
    signals("fbank", "energy", **KALDI, pooled=(-1,), unordered=OVERFLOWING, use_energy=True),
    gradients("spectrogram", (17, 13), **FRAMES, power=1.0),
    gradients("log_mel", (6, 13), **FRAMES, **MELS),
    gradients("mfcc", (6, 13), **FRAMES, **MELS, n_mfcc=4),
    gradients("fbank", (11, 7), **KALDI, use_energy=True),
    spectra("istft", 32),
    spectra("istft", 15),
    spectra("stft_adjoint", 32),
    *map(lines, ("fft", "ifft", "rfft", "irfft")),
    lines("convolve", random(5) / 50),
    lines("resample", sample_rate=1, new_rate=2),
    lines("resample_stretch", sample_rate=1, new_rate=1, origin=0, first=2, count=40),
    *map(images, ("float16", "float32")),
    *special_matrices.ROWS,
]


def on_cpu(name, *inputs, **attributes):
    return dynops.plan(OPERATORS[name], *inputs, **attributes).run(*inputs)


def outcome(compute, row):
    """A row's results, or the message with which it finds a matrix singular."""
    try:
        results = compute(row.operator, *row.inputs, **row.attributes)
    except np.linalg.LinAlgError as error:
        return str(error)
    return results if isinstance(results, tuple) else (results,)


def test_no_operator_is_left_out():
    assert {row.operator for row in ROWS} == set(OPERATORS)


@pytest.mark.parametrize(
    "row",
    [pytest.param(row, marks=() if row.is_quick else pytest.mark.slow) for row in ROWS],
    ids=lambda row: f"{row.operator} {row.title}",
)
def test_the_gpu_answers_as_the_cpu_does(row):
    found, expected = outcome(run, row), outcome(on_cpu, row)
    if isinstance(found, str) or isinstance(expected, str):
        assert found == expected
        return
    complaints = [
        disagreement(row, *each)
        for ours, theirs in zip(found, expected, strict=True)
        for each in zip(row.cases, ours, theirs, strict=True)
    ]
    assert not any(complaints), "\n".join(filter(None, complaints))
