"""The work that `gpu_speed` measures, with PyTorch's way of doing it, and the targets."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

import dynops
from benchmarks.trial import sized

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # the emulator's tensors are the host's
CLIPS, SAMPLES = sized((64, 160_000), (1, 3000))
SYSTEMS = "inv", "solve", "cholesky", "solve_triangular"


class Work(NamedTuple):
    title: str
    operator: str
    inputs: Callable[[], list[object]]
    attributes: dict[str, object]
    peer: Callable[..., torch.Tensor]  # gives the operator's last result, in the inputs' precision
    kernels: str = ""  # the same for all the work that compiles the same kernels


class Group(NamedTuple):
    """A row of the manual's table."""

    title: str
    works: list[Work]
    target: float | None  # the least speed-up over PyTorch that we aim for, on an H100


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


@functools.cache
def hann(n: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.hann_window(n, dtype=torch.float64, device=DEVICE).to(dtype)


@functools.cache
def mel_filters(n_fft: int, n_mels: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(dynops.mel_filters(16_000, n_fft, n_mels), dtype=dtype, device=DEVICE)


def torch_stft(x: torch.Tensor, n_fft: int, hop: int) -> torch.Tensor:
    return torch.stft(x, n_fft, hop, window=hann(n_fft, x.dtype), return_complex=True)


def torch_mels(x: torch.Tensor, n_fft: int, hop: int, n_mels: int, stop: int | None = None):
    return mel_filters(n_fft, n_mels, x.dtype) @ torch_stft(x, n_fft, hop)[..., :stop].abs() ** 2


def torch_whisper(x: torch.Tensor) -> torch.Tensor:
    logs = torch_mels(x, 400, 160, 80, -1).clamp(min=1e-10).log10()
    return (torch.maximum(logs, logs.amax((1, 2), keepdim=True) - 8) + 4) / 4


def signals(dtype: torch.dtype = torch.float32) -> list[object]:
    return [normal(CLIPS, SAMPLES, dtype=dtype), "hann"]


def stft(n_fft: int, hop: int, dtype: torch.dtype = torch.float32) -> Work:
    return Work(
        f"stft {n_fft}/{hop}" + " float64" * (dtype == torch.float64),
        "stft",
        lambda: signals(dtype),
        {"n_fft": n_fft, "hop_length": hop},
        lambda x, _: torch_stft(x, n_fft, hop),
    )


def istft(n_fft: int, hop: int) -> Work:
    return Work(
        f"istft {n_fft}/{hop}",
        "istft",
        lambda: [torch_stft(normal(CLIPS, SAMPLES), n_fft, hop), "hann"],
        {"n_fft": n_fft, "hop_length": hop},
        lambda spectra, _: torch.istft(spectra, n_fft, hop, window=hann(n_fft, spectra.real.dtype)),
    )


def whisper() -> Work:
    attributes = {"sample_rate": 16_000, "preset": "whisper"}
    return Work("log_mel whisper", "log_mel", lambda: signals()[:1], attributes, torch_whisper)


def spectrogram() -> Work:
    def peer(x: torch.Tensor, _: str) -> torch.Tensor:
        return torch_stft(x, 512, 128).abs() ** 2

    return Work("spectrogram 512/128", "spectrogram", signals, {"n_fft": 512}, peer)


def music_mels() -> Work:
    return Work(
        "log_mel 2048/512, 128 mels",
        "log_mel",
        signals,
        {"sample_rate": 16_000, "n_fft": 2048, "n_mels": 128},
        lambda x, _: torch_mels(x, 2048, 512, 128).clamp(min=1e-10).log(),
    )


def slogdet(count: int, n: int, dtype: str = "float32") -> Work:
    """The work of `logdet`, in the form that also has a result for a negative determinant."""
    count = sized(count, 3)
    return Work(
        f"slogdet {count} of {n} x {n} {dtype}",
        "slogdet",
        lambda: [normal(count, n, n, dtype=getattr(torch, dtype))],
        {},
        lambda a: torch.linalg.slogdet(a).logabsdet,
    )


def systems(name: str, count: int, n: int) -> Work:
    """Work for one of `SYSTEMS`. Neither side waits for the GPU to report a failure."""
    count = sized(count, 3)

    def inputs() -> list[object]:
        root = torch.eye(n, device=DEVICE) + normal(count, n, n) / (2 * n)
        return [root @ root.mT, *[normal(count, n, 1)] * name.startswith("solve")]

    def peer(*arrays: torch.Tensor) -> torch.Tensor:
        if given:
            return torch.linalg.solve_triangular(*arrays, **given)
        return getattr(torch.linalg, f"{name}_ex")(*arrays)[0]

    given = {"upper": False} if name == "solve_triangular" else {}
    return Work(f"{name} {count} of {n} x {n}", name, inputs, {**given, "check": False}, peer)


def matmul(m: int, k: int, n: int, dtype: str = "float16", batch: tuple[int, ...] = ()) -> Work:
    """A product whose `b` is stored by columns, as a linear layer's weight is."""
    m, k, n = (sized(side, min(side, 16 + side // 128)) for side in (m, k, n))
    kind = getattr(torch, dtype)
    return Work(
        f"matmul {' x '.join(map(str, (*batch, m, k, n)))} {dtype}",
        "matmul",
        lambda: [normal(*batch, m, k, dtype=kind), normal(*batch, n, k, dtype=kind).mT],
        {},
        torch.matmul,
        f"matmul {dtype}",
    )


def layout(shape: tuple[int, ...], source: str, target: str, dtype: str) -> Work:
    shape = sized(shape, tuple(min(length, 5) for length in shape))
    return Work(
        f"convert_layout {source} to {target} {list(shape)} {dtype}",
        "convert_layout",
        lambda: [normal(*shape, dtype=getattr(torch, dtype))],
        {"source": source, "target": target},
        lambda x: x.permute([source.index(axis) for axis in target]).contiguous(),
    )


def group(title: str, works: Iterable[Work], target: float | None = None) -> Group:
    """A group of work. A trial takes only its first."""
    return Group(title, list(works)[: sized(None, 1)], target)


USUAL_FRAMES = (400, 160), (512, 128), (2048, 512)
OTHER_FRAMES = (256, 64), (320, 160), (800, 200), (1024, 256), (1200, 300), (4096, 1024)
AWKWARD_FRAMES = (441, 110), (401, 100), (8192, 2048), (16384, 4096), (65536, 16384), (10007, 2500)
WEIGHTS = (4096, 4096), (4096, 14336), (14336, 4096), (768, 3072)
LARGE_PRODUCTS = (4096, 4096, 4096), (8192, 8192, 8192), (2048, 2048, 2048), (3000, 5120, 7168)
LARGE_MATRICES = (2000, 128), (100, 512), (1, 1024), (1, 4096)  # the count and n

GROUPS = (
    group("`stft`, usual frames", (stft(*frame) for frame in USUAL_FRAMES), target=3),
    group("Whisper's `log_mel`", [whisper()], target=5),
    group(
        "Determinants, n up to 32",
        (slogdet(100_000, n) for n in (4, 32, 16, 8, 2, 3, 6, 11, 20, 24, 27)),
        target=5,
    ),
    group("Large float16 products", (matmul(*sides) for sides in LARGE_PRODUCTS), target=0.85),
    group(
        "float16 products of 1 to 64 rows",
        (matmul(m, *weight) for weight in WEIGHTS for m in (1, 16, 64)),
        target=1,
    ),
    group(
        "`stft`, other frames and float64",
        [*(stft(*frame) for frame in OTHER_FRAMES), stft(512, 128, torch.float64)],
    ),
    group("`stft`, odd and long frames", (stft(*frame) for frame in AWKWARD_FRAMES)),
    group("`spectrogram`, and other `log_mel`", [spectrogram(), music_mels()]),
    group("`istft`", (istft(*frame) for frame in (*USUAL_FRAMES, (16384, 4096)))),
    group(
        "Determinants in float64 and complex64",
        (slogdet(100_000, n, dtype) for n in (4, 16, 32) for dtype in ("float64", "complex64")),
    ),
    group(
        "Determinants, n above 32",
        (slogdet(*size) for size in (*LARGE_MATRICES, (10_000, 48), (10_000, 64))),
    ),
    *(
        group(f"`{name}`, n up to 64", (systems(name, 20_000, n) for n in (4, 64, 16, 32, 8)))
        for name in SYSTEMS
    ),
    *(
        group(f"`{name}`, n above 64", (systems(name, *size) for size in LARGE_MATRICES[:3]))
        for name in SYSTEMS
    ),
    group(
        "Other float16 products",
        [
            *(matmul(n, n, n) for n in (1024, 512)),
            *(matmul(256, 4096, 4096), matmul(2001, 2003, 2005), matmul(64, 64, 64, batch=(4096,))),
        ],
    ),
    group(
        "Products in other dtypes",
        [
            *(matmul(4096, 4096, 4096, dtype) for dtype in ("float32", "bfloat16")),
            *(matmul(1, 4096, 4096, "float32"), matmul(2048, 2048, 2048, "float64")),
        ],
    ),
    group(
        "`convert_layout`",
        [
            layout((64, 256, 56, 56), "NCHW", "NHWC", "float16"),
            layout((64, 224, 224, 3), "NHWC", "NCHW", "float32"),
        ],
    ),
)
WORKS = {work.title: work for each in GROUPS for work in each.works}
