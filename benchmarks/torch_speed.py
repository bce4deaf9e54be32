"""Whole steps in PyTorch, with and without dynops: `python -m benchmarks.torch_speed`."""

from collections.abc import Callable
from functools import partial

import torch

import dynops
from benchmarks.figures import compete
from benchmarks.timing import Contender
from benchmarks.trial import sized

RESOLUTIONS = [(512, 50, 240), (1024, 120, 600), (2048, 240, 1200)]  # n_fft, hop, window


def report(title: str, case: str, calls: dict[str, Contender], tolerance: float) -> None:
    ours, *others = (call().float() for call in calls.values())
    if any(not (ours - other).norm() < tolerance * other.norm() for other in others):
        raise SystemExit(f"{title}: the results differ")
    compete("jobs", title, case, calls)


def with_torch(x: torch.Tensor, *framing: object) -> torch.Tensor:
    return torch.stft(x, *framing, return_complex=True).abs()


def spectral_loss(
    magnitudes: Callable[..., torch.Tensor], x: torch.Tensor, target: torch.Tensor
) -> torch.Tensor:
    """Spectral convergence and log-magnitude distance, as vocoders use. Returns the gradient."""
    loss = 0
    for n_fft, hop, length in RESOLUTIONS:
        window = torch.hann_window(length)
        made, wanted = (magnitudes(each, n_fft, hop, length, window) for each in (x, target))
        loss += (made - wanted).norm() / wanted.norm()
        loss += torch.nn.functional.l1_loss((made + 1e-3).log(), (wanted + 1e-3).log())
    return torch.autograd.grad(loss, x)[0]


def determinant_step(slogdet: Callable[..., tuple], a: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(slogdet(a)[1].sum(), a)[0]


def main() -> None:
    torch.manual_seed(0)
    shape = sized((8, 32_000), (1, 4000))
    x, target = torch.randn(shape, requires_grad=True), torch.randn(shape)
    ways = {"dynops": partial(dynops.spectrogram, power=1), "PyTorch": with_torch}
    report(
        "STFT loss and its gradient",
        "three resolutions of [8, 32000]",
        {n: partial(spectral_loss, f, x, target) for n, f in ways.items()},
        1e-2,
    )
    for n in (8, 16):
        a = (torch.randn(sized(10_000, 10), n, n) + n * torch.eye(n)).requires_grad_()
        ways = {"dynops": dynops.slogdet, "PyTorch": torch.linalg.slogdet}
        report(
            "`slogdet` and its gradient",
            f"10000 of {n} x {n}",
            {name: partial(determinant_step, f, a) for name, f in ways.items()},
            1e-5,
        )


if __name__ == "__main__":
    main()
