"""The GPU kernels against PyTorch on the same GPU. Arguments choose the rows that contain them."""

import concurrent.futures
import functools
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import triton

import dynops
from benchmarks.gpu_timing import copies_of, race
from dynops.core.measures import median_error, rms_error
from dynops.ops.audio.features.filters import mel_matrix
from dynops.ops.audio.features.settings import MelDesign
from dynops.runtime.registry import find_operator

DEVICE = "cuda"
CLIPS, SAMPLES = 64, 160_000
CHECKED_ITEMS = 1000  # of a batch
WIDER = {torch.complex64: torch.complex128, torch.complex128: torch.complex128}
WORST_ERROR = 1e-2  # beyond it a result is wrong, whatever its dtype


class Work(NamedTuple):
    title: str
    operator: str
    inputs: Callable[[], list[object]]
    attributes: dict[str, object]
    peer: Callable[..., torch.Tensor]  # gives the operator's last result, in the inputs' precision


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


@functools.cache
def hann(n: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.hann_window(n, dtype=torch.float64, device=DEVICE).to(dtype)


@functools.cache
def mel_filters(n_fft: int, n_mels: int, dtype: torch.dtype) -> torch.Tensor:
    design = MelDesign(16_000, n_fft, n_mels, 0, 8000, "slaney", True)
    return torch.tensor(mel_matrix(design), dtype=dtype, device=DEVICE)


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


def slogdet(count: int, n: int, dtype: str = "float32") -> Work:
    return Work(
        f"slogdet {count} of {n} x {n} {dtype}",
        "slogdet",
        lambda: [normal(count, n, n, dtype=getattr(torch, dtype))],
        {},
        lambda a: torch.linalg.slogdet(a).logabsdet,
    )


def small_systems(name: str, count: int, n: int) -> Work:
    """Neither side waits for the GPU to report a failure."""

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
    """`b` is stored by columns, as a linear layer's weight is."""
    kind = getattr(torch, dtype)
    return Work(
        f"matmul {' x '.join(map(str, (*batch, m, k, n)))} {dtype}",
        "matmul",
        lambda: [normal(*batch, m, k, dtype=kind), normal(*batch, n, k, dtype=kind).mT],
        {},
        torch.matmul,
    )


def layout(shape: tuple[int, ...], source: str, target: str, dtype: str) -> Work:
    return Work(
        f"convert_layout {source} to {target} {list(shape)} {dtype}",
        "convert_layout",
        lambda: [normal(*shape, dtype=getattr(torch, dtype))],
        {"source": source, "target": target},
        lambda x: x.permute([source.index(axis) for axis in target]).contiguous(),
    )


def workloads() -> Iterator[Work]:
    frames = (400, 160), (512, 128), (2048, 512)
    others = (256, 64), (320, 160), (800, 200), (1024, 256), (1200, 300), (4096, 1024), (8192, 2048)
    awkward = (441, 110), (401, 100), (16384, 4096), (65536, 16384), (10007, 2500)
    yield from (stft(*frame) for frame in (*frames, *others, *awkward))
    yield stft(512, 128, torch.float64)
    yield Work(
        "spectrogram 512/128",
        "spectrogram",
        signals,
        {"n_fft": 512},
        lambda x, _: torch_stft(x, 512, 128).abs() ** 2,
    )
    yield Work(
        "log_mel whisper",
        "log_mel",
        lambda: signals()[:1],
        {"sample_rate": 16_000, "preset": "whisper"},
        torch_whisper,
    )
    yield Work(
        "log_mel 2048/512, 128 mels",
        "log_mel",
        signals,
        {"sample_rate": 16_000, "n_fft": 2048, "n_mels": 128},
        lambda x, _: torch_mels(x, 2048, 512, 128).clamp(min=1e-10).log(),
    )
    yield from (istft(*frame) for frame in (*frames, (16384, 4096)))
    yield from (slogdet(100_000, n) for n in (2, 3, 4, 6, 8, 11, 16, 20, 24, 27, 32))
    yield from (slogdet(100_000, n, t) for t in ("float64", "complex64") for n in (4, 16, 32))
    sizes = (10_000, 48), (10_000, 64), (2000, 128), (100, 512), (1, 1024), (1, 4096)
    yield from (slogdet(*size) for size in sizes)
    for name in ("inv", "solve", "cholesky", "solve_triangular"):
        yield from (small_systems(name, 20_000, n) for n in (4, 8, 16, 32, 64))
    yield from (matmul(n, n, n) for n in (512, 1024, 2048, 4096, 8192))
    yield from (matmul(3000, 5120, 7168), matmul(4096, 4096, 4096, "bfloat16"))
    weights = (4096, 4096), (4096, 14336), (14336, 4096), (768, 3072)
    yield from (matmul(m, *weight) for weight in weights for m in (1, 16, 64))
    yield from (
        matmul(256, 4096, 4096),
        matmul(2001, 2003, 2005),
        matmul(64, 64, 64, batch=(4096,)),
    )
    yield from (matmul(4096, 4096, 4096, "float32"), matmul(1, 4096, 4096, "float32"))
    yield matmul(2048, 2048, 2048, "float64")
    yield layout((64, 256, 56, 56), "NCHW", "NHWC", "float16")
    yield layout((64, 224, 224, 3), "NHWC", "NCHW", "float32")


def errors(work: Work, inputs: list[object], result: torch.Tensor) -> list[float]:
    """Ours and PyTorch's, against PyTorch in float64."""
    wide = [x.to(WIDER.get(x.dtype, torch.float64)) if torch.is_tensor(x) else x for x in inputs]
    exact, *results = (
        x[: CHECKED_ITEMS if x.ndim < 3 else 4].to(WIDER.get(x.dtype, torch.float64)).cpu().numpy()
        for x in (work.peer(*wide), result, work.peer(*inputs))
    )
    return [(median_error if work.operator == "slogdet" else rms_error)(x, exact) for x in results]


def ours(work: Work, inputs: list[object]) -> Callable[[], torch.Tensor | tuple[torch.Tensor, ...]]:
    """Through the public function, which allocates as PyTorch's does."""
    names = [operand.name for operand in find_operator(work.operator).prototype.inputs]
    arrays = dict(zip(names[1:], inputs[1:], strict=False))
    return functools.partial(getattr(dynops, work.operator), inputs[0], **arrays, **work.attributes)


def measure(work: Work) -> str:
    torch.manual_seed(0)
    copies = copies_of(work.inputs())
    calls = [ours(work, own) for own in copies]
    outputs = found if isinstance(found := calls[0](), tuple) else (found,)
    error, theirs = errors(work, copies[0], outputs[-1])
    assert error < WORST_ERROR, (work.title, error)
    moved = sum(x.nbytes for x in (*copies[0], *outputs) if torch.is_tensor(x))
    halves = [torch.empty(2, moved // 32 * 16, dtype=torch.int8, device=DEVICE) for _ in copies]
    own, peer, copy = race({
        "dynops": calls,
        "PyTorch": [functools.partial(work.peer, *each) for each in copies],
        "copy": [functools.partial(half[0].copy_, half[1]) for half in halves],
    }).values()  # fmt: skip
    seconds = own.on_gpu, peer.on_gpu, copy.on_gpu, own.on_host, peer.on_host
    times = " | ".join(f"{1e6 * each:.1f}" for each in seconds)
    ratio = peer.on_gpu / own.on_gpu
    return f"| {work.title} | {ratio:.2f} | {times} | {error:.1e} | {theirs:.1e} |"


def build(index: int) -> None:
    """Fill Triton's cache."""
    work = list(workloads())[index]
    ours(work, work.inputs())()


def main(words: list[str]) -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and PyTorch sees none.")
    chosen = {
        index: work
        for index, work in enumerate(workloads())
        if not words or any(word in work.title for word in words)
    }
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(min(12, context.cpu_count()), context) as pool:
        list(pool.map(build, chosen))
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, triton {triton.__version__}\n"
    )
    times = "dynops | PyTorch | Copy | dynops, host | PyTorch, host"
    print(f"Times are in microseconds.\n\n| Work | Speed-up | {times} | Error | PyTorch's error |")
    print("|---|" + "--:|" * 8)
    for work in chosen.values():
        print(measure(work), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
