"""Features with their gradients, against PyTorch: `python -m benchmarks.gradient_speed`.

Each contender computes a loss from a signal, and then the signal's gradient. PyTorch's features
are written in two ways, since the faster one depends on the power.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

import dynops
from benchmarks import rows
from benchmarks.figures import OURS
from benchmarks.rows import Arrays, Row, Seconds, Task
from benchmarks.timing import Contender
from benchmarks.torch_speed import RESOLUTIONS
from benchmarks.trial import sized

RATE, MELS = 16_000, 80
GUARD = 1e-3  # under the loss's logarithms
# A sign or a clamp turns where two float32 numbers nearly tie, which moves a few gradients.
TOLERANCE = 1e-2

Levels = Callable[[Tensor, int], Tensor]  # from complex spectra and a power
Loss = Callable[..., Tensor]  # of the task's inputs


def by_modulus(spectra: Tensor, power: int) -> Tensor:
    return spectra.abs() if power == 1 else spectra.abs().square()


def by_parts(spectra: Tensor, power: int) -> Tensor:
    real, imaginary = torch.view_as_real(spectra).square().unbind(-1)
    return (real + imaginary).sqrt() if power == 1 else real + imaginary


PEERS = {"PyTorch, abs": by_modulus, "PyTorch, parts": by_parts}


def log_mel_loss(levels: Levels | None, n_fft: int, hop: int, power: int, clamps: bool) -> Loss:
    """A weighted sum of log-mels, which stands for a model. With no `levels`, they are ours."""
    window, limit = torch.hann_window(n_fft), 8 * math.log(10) if clamps else None
    filters = torch.from_numpy(dynops.mel_filters(RATE, n_fft, MELS))

    def features(x: Tensor) -> Tensor:
        if levels is None:
            options = {"n_fft": n_fft, "hop_length": hop, "power": power, "dynamic_range": limit}
            return dynops.log_mel(x, RATE, **options)
        spectra = torch.stft(x, n_fft, hop, window=window.to(x.dtype), return_complex=True)
        logs = (filters.to(x.dtype) @ levels(spectra, power)).clamp(min=1e-10).log()
        return logs.maximum(logs.amax((-2, -1), keepdim=True) - limit) if clamps else logs

    return lambda x, weights: features(x).flatten() @ weights.flatten()


@dynops.vectorize(summed=(0, 1, 2))
def distances(made, wanted):
    return (made - wanted) ** 2, wanted**2, abs(np.log((made + GUARD) / (wanted + GUARD)))


def stft_loss(levels: Levels | None) -> Loss:
    """Spectral convergence and log-magnitude distance, as vocoders use."""
    windows = {length: torch.hann_window(length) for _, _, length in RESOLUTIONS}

    def term(x: Tensor, target: Tensor, n_fft: int, hop: int, length: int) -> Tensor:
        framing = n_fft, hop, length, windows[length].to(x.dtype)
        if levels is None:
            made, wanted = (dynops.spectrogram(each, *framing, power=1).mT for each in (x, target))
            error, energy, log_distance = distances(made, wanted)
            return (error / energy).sqrt() + log_distance / made.numel()
        made, wanted = (
            levels(torch.stft(each, *framing, return_complex=True), 1) for each in (x, target)
        )
        log_distance = ((made + GUARD) / (wanted + GUARD)).log().abs().mean()
        return (made - wanted).norm() / wanted.norm() + log_distance

    return lambda x, target: sum(term(x, target, *each) for each in RESOLUTIONS)


def gradient_of(loss: Loss, task: Task) -> Contender:
    x, other = map(torch.from_numpy, task.inputs)
    x.requires_grad_()
    return lambda: torch.autograd.grad(loss(x, other), x)[0]


def check(name: str, task: Task, results: Arrays) -> None:
    (found,), (expected,) = results, task.expected
    assert np.linalg.norm(found - expected) < TOLERANCE * np.linalg.norm(expected), name


def measure(make: Callable[[Levels | None], Loss], shapes: list[tuple], _: set[str]) -> Seconds:
    inputs = [np.random.default_rng(n).standard_normal(x, "float32") for n, x in enumerate(shapes)]
    exact = gradient_of(make(by_modulus), Task("", (), [x.astype(float) for x in inputs], []))()
    task = Task("", (), inputs, [exact.float().numpy()])
    ways = {OURS: None, **PEERS}
    return rows.race_on(task, {n: partial(gradient_of, make(x)) for n, x in ways.items()}, check)


def log_mel_row(title: str, n_fft: int, hop: int, power: int = 2, clamps: bool = False) -> Row:
    clips, length = sized((16, 32_768), (1, 4000))
    make = partial(log_mel_loss, n_fft=n_fft, hop=hop, power=power, clamps=clamps)
    shapes = [(clips, length), (clips, MELS, length // hop + 1)]
    case = f"[{clips}, {length}], `n_fft` {n_fft}"
    return Row("gradients", title, case, 6, partial(measure, make, shapes))


def main() -> None:
    shape = sized((8, 32_000), (1, 4000))
    loss = partial(measure, stft_loss, [shape, shape])
    every = [
        log_mel_row("Log-mel", 400, 160),
        log_mel_row("Log-mel", 512, 160),
        log_mel_row("Log-mel of magnitudes", 1024, 256, power=1),
        log_mel_row("Log-mel with Whisper's clamp", 400, 160, clamps=True),
        Row("gradients", "STFT loss", f"three resolutions of {[*shape]}", 5, loss),
    ]
    rows.run(every, set())


if __name__ == "__main__":
    main()
