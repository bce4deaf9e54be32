"""Calls drawn at random, of every built-in operator, each with its equivalent in plain PyTorch.

Every side is log-uniform from 1 to 4096, and so is the batch, which half of the calls have. A draw
is kept if a rough count of its work puts it between 20 us and 20 ms. No clock takes part in that,
so a seed gives the same calls on any machine.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
from torch import Tensor

import dynops
from benchmarks.trial import sized
from dynops.ops.audio.blocks import lowpass

LONGEST_SIDE = 4096
LEAST_SECONDS, MOST_SECONDS = sized((20e-6, 20e-3), (1e-6, 20e-6))
# The rough count: an operation on float32, and a byte that is read or written.
FLOP_SECONDS, BYTE_SECONDS = 1e-11, 3e-11
HALVES = torch.float16, torch.bfloat16
FULL = torch.float32, torch.float64, torch.complex64, torch.complex128
RATE, MELS, CEPSTRA = 16_000, 23, 13


class Case(NamedTuple):
    """A call, and how to make its arguments and compare its results."""

    operator: str
    title: str
    dtype: torch.dtype
    flops: float  # as if the numbers were real
    entries: int  # that are read or written
    arguments: Callable[[], Sequence[object]]
    peer: Callable[..., object]
    options: Mapping[str, object] = MappingProxyType({})  # for dynops alone
    compared: Callable[[object], Tensor] = torch.as_tensor  # the part of a result that is unique

    @property
    def seconds(self) -> float:
        """The rough count of its work."""
        cost = max(4, self.dtype.itemsize) // 4 * (2 if self.dtype.is_complex else 1)
        nbytes = self.entries * self.dtype.itemsize
        return FLOP_SECONDS * self.flops * cost + BYTE_SECONDS * nbytes


class Operand(NamedTuple):
    """A batch of matrices, and how it is stored."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    by_columns: bool
    is_conjugate: bool  # a lazy one

    def __str__(self) -> str:
        return f"{[*self.shape]}{' by columns' * self.by_columns}{' conj' * self.is_conjugate}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def stored(self, values: Tensor) -> Tensor:
        """Some values in this operand's dtype and storage."""
        x = (values.conj_physical() if self.is_conjugate else values).to(self.dtype)
        x = x.mT.contiguous().mT if self.by_columns else x.contiguous()
        return x.conj() if self.is_conjugate else x

    def values(self) -> Tensor:
        return torch.randn(self.shape, dtype=widened(self.dtype))

    def noise(self) -> Tensor:
        return self.stored(self.values())

    def dominant(self) -> Tensor:
        """Hermitian matrices near the identity. They and their triangles are well conditioned."""
        x, n = self.values(), self.shape[-1]
        return self.stored((x + x.mH) / (8 * n**0.5) + torch.eye(n))

    def shuffled(self) -> Tensor:
        """Well-conditioned matrices that need their rows exchanged."""
        return self.stored(self.dominant()[..., torch.randperm(self.shape[-1]), :])


class Draw(random.Random):
    """A source of the random parts of a call."""

    def side(self, least: int = 1, most: int = LONGEST_SIDE) -> int:
        return math.floor(least * ((most + 1) / least) ** self.random())

    def batch(self) -> tuple[int, ...]:
        return self.choice([(), (self.side(),)])

    def operand(self, dtype: torch.dtype, *shape: int) -> Operand:
        by_columns = len(shape) > 1 and self.random() < 1 / 2
        return Operand(shape, dtype, by_columns, dtype.is_complex and self.random() < 1 / 3)


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def through_float32(peer: Callable[..., object]) -> Callable[..., object]:
    """Let a function take halves, which PyTorch's transforms and solvers refuse."""
    return lambda *inputs: peer(*(x.float() if x.dtype in HALVES else x for x in inputs))


def product(draw: Draw, operator: str) -> Case:
    dtype, batch, (m, n, k) = draw.choice(HALVES + FULL), draw.batch(), map(draw.side, [1] * 3)
    a, b = draw.operand(dtype, *batch, m, k), draw.operand(dtype, *batch, k, n)
    results = math.prod(batch) * m * n
    work = 2 * results * k, a.size + b.size + results
    return Case(operator, f"{a} by {b}", dtype, *work, lambda: (a.noise(), b.noise()), torch.matmul)


def linear(draw: Draw, operator: str) -> Case:
    """The product in `nn.Linear`: a few rows by half weights that are stored by columns."""
    dtype, m, n, k = draw.choice(HALVES), draw.side(most=64), draw.side(), draw.side()
    x, w = Operand((m, k), dtype, False, False), Operand((k, n), dtype, True, False)
    work = 2 * m * n * k, x.size + w.size + m * n
    return Case(operator, f"{x} by {w}", dtype, *work, lambda: (x.noise(), w.noise()), torch.matmul)


def square(draw: Draw, operator: str) -> Case:
    """A call whose only input is a batch of square matrices."""
    dtype, n = draw.choice(HALVES + FULL), draw.side()
    a = draw.operand(dtype, *draw.batch(), n, n)
    make = a.dominant if operator in ("cholesky", "logdet") else a.shuffled
    peer = through_float32(getattr(torch.linalg, operator, torch.logdet))
    work = a.size * n * (3 if operator == "inv" else 1), 2 * a.size
    compared = {"slogdet": lambda pair: pair[0] * pair[1].exp(), "logdet": torch.exp}
    unique = compared.get(operator, torch.as_tensor)
    return Case(operator, str(a), dtype, *work, lambda: [make()], peer, {}, unique)


def system(draw: Draw, operator: str) -> Case:
    dtype, batch, n, k = draw.choice(HALVES + FULL), draw.batch(), draw.side(), draw.side()
    a, b = draw.operand(dtype, *batch, n, n), draw.operand(dtype, *batch, n, k)
    flops, options, make = a.size * (2 * k + n), {}, a.shuffled
    if operator == "solve_triangular":
        flops, options, make = a.size * k, {"upper": draw.random() < 1 / 2}, a.dominant
    peer = through_float32(partial(getattr(torch.linalg, operator), **options))
    title, entries = f"{a} and {b}{', upper' * options.get('upper', 0)}", a.size + 2 * b.size
    return Case(operator, title, dtype, flops, entries, lambda: (make(), b.noise()), peer, options)


def decomposition(draw: Draw, operator: str) -> Case:
    """A decomposition within its limits. Each size compiles, which takes a second or more."""
    dtype, batch, n = draw.choice(FULL), draw.batch(), draw.side(most=64)
    is_square = operator in ("eigh", "eigvalsh", "expm")
    m = n if is_square else draw.side()
    a, b = draw.operand(dtype, *batch, m, n), draw.operand(dtype, *batch, m, 1)
    options = {"full_matrices": False} if operator == "svd" else {}
    peer = partial(getattr(torch.linalg, operator, torch.linalg.matrix_exp), **options)
    if operator == "lstsq":  # this driver gives the singular values too
        peer = partial(peer, driver="gelsd")

    def arguments() -> list[Tensor]:
        return [a.dominant() if is_square else a.noise(), *[b.noise()] * (operator == "lstsq")]

    def unique(result: object) -> Tensor:
        parts = {"eigh": 0, "svd": 1, "qr": 1, "lstsq": 0}
        return result[parts[operator]].abs() if operator in parts else result

    work = 100 * a.size * min(m, n), 2 * a.size
    return Case(operator, str(a), dtype, *work, arguments, peer, options, unique)


def transform(draw: Draw, operator: str) -> Case:
    """A transform of signals, whose sides are `n_fft`, the hop and the number of frames."""
    dtypes = {"istft": FULL[2:], "log_mel": HALVES + FULL[:2]}.get(operator, HALVES + FULL)
    dtype, batch, frames = draw.choice(dtypes), draw.batch(), draw.side(2)
    n_fft = draw.side(256 if operator == "log_mel" else 2)  # shorter ones leave filters empty
    hop = draw.side(most=n_fft if operator == "istft" else LONGEST_SIDE)
    real = widened(dtype).to_real()
    framing = {"n_fft": n_fft, "hop_length": hop, "window": torch.hamming_window(n_fft, dtype=real)}
    x, options = draw.operand(dtype, *batch, max(n_fft, (frames - 1) * hop)), framing
    stft = through_float32(partial(torch.stft, **framing, return_complex=True))

    def power(x: Tensor) -> Tensor:
        spectra = stft(x)
        return spectra.real**2 + spectra.imag**2

    peer = stft if operator == "stft" else power
    if operator == "istft":
        x = draw.operand(dtype, *batch, n_fft // 2 + 1, frames)
        peer = partial(torch.istft, **framing)
    elif operator == "log_mel":
        filters = torch.from_numpy(dynops.mel_filters(RATE, n_fft, MELS)).to(real)
        options = framing | {"sample_rate": RATE, "n_mels": MELS, "log": "ln"}
        peer = lambda x: (filters @ power(x)).clamp_(min=1e-10).log_()  # noqa: E731
    points = math.prod(batch) * n_fft * max(frames, n_fft // hop)
    work = 10 * points * math.log2(n_fft), x.size + points
    title = f"{x}, n_fft {n_fft}, hop {hop}"
    return Case(operator, title, dtype, *work, lambda: [x.noise()], peer, options)


def fourier(draw: Draw, operator: str) -> Case:
    """A transform of the rows of a matrix."""
    dtypes = {"rfft": HALVES + FULL[:2], "irfft": FULL[2:]}.get(operator, HALVES + FULL)
    x = draw.operand(draw.choice(dtypes), draw.side(), draw.side(2))
    work = 5 * x.size * math.log2(x.shape[-1]), 2 * x.size
    peer = through_float32(getattr(torch.fft, operator))
    return Case(operator, str(x), x.dtype, *work, lambda: [x.noise()], peer)


def convolution(draw: Draw, operator: str) -> Case:
    """A convolution, whose signal's length is the product of two sides. PyTorch's is by FFTs."""
    dtype, length, taps = draw.choice(HALVES + FULL[:2]), draw.side(8) * draw.side(8), draw.side()
    x, kernel = draw.operand(dtype, *draw.batch(), length), draw.operand(dtype, taps)
    n = scipy.fft.next_fast_len(count := length + taps - 1, real=True)

    def peer(x: Tensor, kernel: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(x, n) * torch.fft.rfft(kernel, n), n)[..., :count]

    work, title = (100 * (x.size + taps), 2 * x.size), f"{x} by {taps} taps"
    operands = lambda: (x.noise(), kernel.noise())  # noqa: E731
    return Case(operator, title, dtype, *work, operands, through_float32(peer))


def rate_change(draw: Draw, operator: str) -> Case:
    """A change of rate by a ratio of numbers up to 16. PyTorch's is a polyphase convolution."""
    dtype, length = draw.choice(HALVES + FULL[:2]), draw.side(8) * draw.side(8)
    (down, up), real = draw.sample(range(1, 17), 2), widened(dtype)
    x, count = draw.operand(dtype, *draw.batch(), length), math.ceil(length * up / down)
    reach = math.ceil(lowpass.REACH[real.itemsize] * max(1, down / up))
    times = np.subtract.outer(np.arange(up) * down, np.arange(-reach, reach + down) * up)
    taps = torch.tensor(
        lowpass.impulse_response(times, max(down, up)) * min(1, up / down), dtype=real
    )

    def peer(x: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(x.to(real).reshape(-1, 1, length), (reach, reach + down))
        phases = torch.conv1d(padded, taps[:, None], stride=down)
        return phases.mT.reshape(*x.shape[:-1], -1)[..., :count]

    work, rates = (
        (100 * x.size * (1 + up / down), 2 * x.size),
        {"sample_rate": down, "new_rate": up},
    )
    return Case(operator, f"{x}, {down} to {up}", dtype, *work, lambda: [x.noise()], peer, rates)


def kaldi(draw: Draw, operator: str) -> Case:
    """Kaldi's features, whose frames are 25 ms long and 10 ms apart."""
    dtype, batch, frames = draw.choice(HALVES + FULL[:2]), draw.batch(), draw.side()
    x, real = draw.operand(dtype, *batch, 240 + 160 * frames), widened(dtype)
    window = torch.hann_window(400, periodic=False, dtype=real) ** 0.85
    mels = 1127 * np.log1p(np.array([20, *np.linspace(0, RATE / 2, 257)]) / 700)
    centres, width = np.linspace(mels[0], mels[-1], MELS + 2, retstep=True)
    filters = torch.tensor(1 - abs(mels[1:, None] - centres[1:-1]) / width, dtype=real).relu()
    order, position = torch.arange(CEPSTRA), torch.arange(MELS)[:, None] + 0.5
    cosines = (torch.pi / MELS * position * order).cos() * ((1 + (order > 0)) / MELS).sqrt()
    cosines = (cosines * (1 + 11 * (torch.pi / 22 * order).sin())).to(real)  # with the lifter

    def peer(x: Tensor) -> Tensor:
        framed = x.to(real).unfold(-1, 400, 160)
        framed = framed - framed.mean(-1, keepdim=True)
        framed = framed - 0.97 * torch.cat([framed[..., :1], framed[..., :-1]], -1)
        spectra = torch.fft.rfft(framed * window, 512)
        logs = ((spectra.real**2 + spectra.imag**2) @ filters).clamp_(min=2**-23).log_()
        return logs if operator == "fbank" else logs @ cosines

    options = {"sample_rate": RATE} | (
        {"preset": "kaldi", "use_energy": False} if operator == "mfcc" else {}
    )
    work = 90 * 512 * math.prod(batch) * frames, x.size
    return Case(operator, str(x), dtype, *work, lambda: [x.noise()], peer, options)


def layout(draw: Draw, operator: str) -> Case:
    dtype, sides = draw.choice(HALVES + FULL), map(draw.side, [2, 2, 1])
    x = Operand((*(draw.batch() or [1]), *sides), dtype, False, False)
    source, target = draw.sample(["NCHW", "NHWC"], 2)

    def peer(x: Tensor) -> Tensor:
        """A copy, as ours is, even where `contiguous` would find that nothing moves."""
        return x.permute(*map(source.index, target)).clone(memory_format=torch.contiguous_format)

    title, options = f"{x}, {source} to {target}", {"source": source, "target": target}
    return Case(operator, title, dtype, 0, 2 * x.size, lambda: [x.noise()], peer, options)


class Family(NamedTuple):
    calls: int  # in a sweep
    makers: dict[str, Callable[[Draw, str], Case]]  # for each operator


FAMILIES = {
    "Products": Family(500, {"matmul": product}),
    "Linear": Family(100, {"matmul": linear}),
    "Determinants": Family(120, dict.fromkeys(["det", "logdet", "slogdet"], square)),
    "Solvers": Family(
        300, {"inv": square, "cholesky": square, "solve": system, "solve_triangular": system}
    ),
    "Transforms": Family(
        180,
        dict.fromkeys(["stft", "istft", "spectrogram", "log_mel"], transform)
        | dict.fromkeys(["fbank", "mfcc"], kaldi),
    ),
    "Signals": Family(
        180,
        dict.fromkeys(["fft", "ifft", "rfft", "irfft"], fourier)
        | {"convolve": convolution, "resample": rate_change},
    ),
    "Layouts": Family(50, {"convert_layout": layout}),
    "Decompositions": Family(
        70,
        dict.fromkeys(["eigh", "eigvalsh", "svd", "svdvals", "qr", "lstsq", "expm"], decomposition),
    ),
}


def cases(family: str, seed: int, count: int | None = None) -> Iterator[Case]:
    """Draw a family's calls, of each of its operators in turn."""
    (calls, makers), draw = FAMILIES[family], Draw(f"{family} {seed}")
    torch.manual_seed(seed)
    for number in range(count or sized(calls, len(makers))):
        operator = [*makers][number % len(makers)]
        while (
            not LEAST_SECONDS <= (case := makers[operator](draw, operator)).seconds <= MOST_SECONDS
        ):
            pass
        yield case
