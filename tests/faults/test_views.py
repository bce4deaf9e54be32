"""Any view gives the bits of its copy, in every operator, strategy and gradient.

Each axis of each operand is dense, spread, reversed, broadcast or overlapping.
"""

import itertools
import re

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.core.operator import Case
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.support import THOROUGH, assert_same_bits, guarded, inputs_of, random

KINDS = ("dense", "spread", "reversed", "broadcast", "overlapping")
DRAWS = 60 if THOROUGH else 6  # of random layouts, beside those in which one axis is broadcast

BY_ITEM = [name for name in BUILT_IN if find_operator(name).runs_as_vectorized]
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name in BY_ITEM)) for name in BUILT_IN]
LU = {"lanes", "resident", "blocked"}
FFT = {"fft, bundle", "fft, fold", "fft, rader", "fft, bluestein", "dft"}
STRATEGIES = {
    **dict.fromkeys(("det", "logdet", "slogdet", "inv", "solve"), LU),
    **dict.fromkeys(("cholesky", "solve_triangular"), frozenset({"lanes", "panels"})),
    **dict.fromkeys(("stft", "spectrogram", "log_mel", "mfcc"), FFT),
    "istft": FFT - {"fft, rader"},
    "fbank": FFT - {"fft, rader"},  # its frames are even
    **dict.fromkeys(BY_ITEM, frozenset({"lanes"})),
    **dict.fromkeys(("fft", "ifft", "irfft"), FFT - {"fft, rader", "dft"} | {"fft, four-step"}),
    "rfft": FFT - {"fft, bluestein", "dft"} | {"fft, four-step"},
    "convolve": {"direct", "overlap-save"},
    "resample": {"resize", "interpolate", "copy"},
    "convert_layout": {"copy", "transpose"},
    # The cost model chooses by the CPU. `matmul/cpu/test_ways.py` forces each of the others.
    "matmul": {"direct", "blocked", "stream panels"},
}
N_FFTS = (20, 2048, 401, 2 * 1009)  # for a bundle, a fold, Rader's method and Bluestein's


def more_cases(name):
    """Calls for the strategies that an operator's own samples leave out."""
    signal, rate = Spec((3, 9000), "float32"), {"sample_rate": 16_000}
    if name == "matmul":
        shapes = [((66, 300), (300,)), ((300, 4), (4, 100)), ((4, 100), (100, 300))]
        shapes += [((2, 300), (300, 70)), ((40, 1, 70), (40, 70, 1)), ((200, 90), (90, 16))]
        real = [Case((Spec(a, "float32"), Spec(b, "float32"))) for a, b in shapes]
        packed = [
            Case((Spec((m, 300), "float32"), dynops.pack(random((300, 70))))) for m in (3, 50)
        ]
        return [*real, *packed, Case((Spec((2, 5, 40), "complex64"), Spec((40, 33), "complex64")))]
    if name == "istft":
        spectra = (Spec((2, n // 2 + 1, 9), "complex64") for n in N_FFTS)
        return [Case((x, "hamming"), {"n_fft": n}) for x, n in zip(spectra, N_FFTS, strict=True)]
    if name == "fbank":
        options = rate | {"n_mels": 3, "round_to_power_of_two": False}
        frames = (74, *(n for n in N_FFTS if n % 2 == 0))
        return [Case((signal,), options | {"frame_length": (n + 0.5) / 16}) for n in frames]
    if name in ("spectrogram", "log_mel", "mfcc"):
        options = {} if name == "spectrogram" else rate | {"n_mels": 3}
        options |= {"n_mfcc": 2} if name == "mfcc" else {}
        framings = [*({"n_fft": n} for n in N_FFTS), {"n_fft": 74}]
        return [Case((signal,), options | framing) for framing in framings]
    return []


def laid_out(values, kinds, order):
    """A view against a guard page. Where its elements share memory, the last value stays."""
    strides, step, inner = [0] * values.ndim, values.itemsize, values.itemsize
    for axis in order:
        factor = {"dense": 1, "spread": 2, "reversed": -1, "broadcast": 0}.get(kinds[axis])
        strides[axis] = inner if factor is None else factor * step
        step += abs(strides[axis]) * max(values.shape[axis] - 1, 0)
        inner = abs(strides[axis]) or inner
    view = guarded(Spec(values.shape, values.dtype, strides), at_end=order[:1] != [0])
    view[...] = values
    return view


def layouts(operands, rng, kinds=KINDS):
    """Each axis of each array broadcast in turn, in both storage orders; then random layouts."""
    arrays = {n: x for n, x in enumerate(operands) if isinstance(x, np.ndarray)}
    for index, x in arrays.items():
        for axis in range(x.ndim):
            own = ["broadcast" if each == axis else "dense" for each in range(x.ndim)]
            for order in ([*range(x.ndim)], [*reversed(range(x.ndim))])[: 1 + (x.ndim > 2)]:
                yield [*operands[:index], laid_out(x, own, order), *operands[index + 1 :]]
    for _ in range(DRAWS):
        views = [*operands]
        for index, x in arrays.items():
            own = rng.choice([*kinds, "dense", "dense"], x.ndim)
            views[index] = laid_out(x, own, rng.permutation(x.ndim).tolist())
        yield views


def calls_of(name):
    """Inputs and attributes. A failing matrix gives NaN, since a broadcast one is singular."""
    operator = find_operator(name)
    can_fail = any(attribute.name == "check" for attribute in operator.prototype.attributes)
    for case in (*operator.samples.cases, *more_cases(name)):
        yield (
            inputs_of(operator, case),
            {**case.attributes, **({"check": False} if can_fail else {})},
        )


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def strategies_of(plan):
    whole = re.search(r"strategy: (.*?), because", plan.explain())[1]
    return {whole, *whole.split(", ")}


@pytest.mark.parametrize("name", NAMES)
def test_a_view_has_the_bits_of_its_copy(name):
    rng, reached = np.random.default_rng(0), set()
    for inputs, attributes in calls_of(name):
        for views in layouts(inputs, rng):
            copies = [x.copy() if isinstance(x, np.ndarray) else x for x in views]
            expected = dynops.plan(name, *copies, **attributes, threads=1).run(*copies)
            plan = dynops.plan(name, *views, **attributes, threads=int(rng.integers(1, 4)))
            for pair in zip(as_tuple(plan.run(*views)), as_tuple(expected), strict=True):
                assert_same_bits(*map(np.asarray, pair))
            if any(0 in x.strides and x.size for x in views if isinstance(x, np.ndarray)):
                reached |= strategies_of(plan)
    assert not STRATEGIES[name] - reached


def as_tensor(array):
    """A tensor with the same memory and strides."""
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def results_of(name, arrays, attributes):
    """The outputs, and the inputs that they can be differentiated by."""
    inputs = [as_tensor(x) if isinstance(x, np.ndarray) else x for x in arrays]
    leaves = [
        x for x in inputs if hasattr(x, "is_complex") and (x.is_complex() or x.is_floating_point())
    ]
    for leaf in leaves:
        leaf.requires_grad_()
    names = (operand.name for operand in find_operator(name).prototype.inputs)
    given = {key: x for key, x in zip(names, inputs, strict=False) if x is not None}
    outputs = as_tuple(getattr(dynops, name)(**given, **attributes))
    return [y for y in outputs if y.requires_grad], leaves


@pytest.mark.parametrize("name", NAMES)
def test_a_views_gradient_has_the_bits_of_its_copys(name):
    """The outputs' gradients are views too, as autograd's are. PyTorch has no reversed axes."""
    import torch

    def gradients(operands):
        outputs, leaves = results_of(name, operands[: len(inputs)], attributes)
        incoming = [*map(as_tensor, operands[len(inputs) :])]
        found = torch.autograd.grad(outputs, leaves, incoming, allow_unused=True)
        return [x.resolve_conj().contiguous().reshape(-1) for x in found if x is not None]

    rng, kinds = np.random.default_rng(0), [kind for kind in KINDS if kind != "reversed"]
    most = 1 if name in BY_ITEM and not THOROUGH else None  # each size compiles its own gradient
    for inputs, attributes in itertools.islice(calls_of(name), most):
        outputs = results_of(name, inputs, attributes)[0]
        if not outputs:  # of integers
            continue
        grads = [random(y.shape, str(y.dtype).removeprefix("torch."), 9) for y in outputs]
        for views in layouts([*inputs, *grads], rng, kinds):
            copies = [x.copy() if isinstance(x, np.ndarray) else x for x in views]
            strides = [getattr(x, "strides", None) for x in views]
            for found, expected in zip(gradients(views), gradients(copies), strict=True):
                is_same = (found == expected) | (found.isnan() & expected.isnan())
                assert is_same.all(), ([getattr(x, "shape", x) for x in views], strides, attributes)
