"""The transforms against ducc0, MKL and FFTW: `python -m benchmarks.fft_speed [WORD ...]`."""

import ctypes
import enum
from functools import partial
from pathlib import Path

import numpy as np
import scipy.fft
import torch

import dynops
from benchmarks.figures import OURS
from benchmarks.peers import Skipped, optional
from benchmarks.rows import Row, Seconds, Task, race_on, run
from benchmarks.timing import Contender
from benchmarks.trial import sized

ducc0, pyfftw = optional("ducc0"), optional("pyfftw")
PLANNING_SECONDS = 2
BATCH_SAMPLES = sized(1 << 18, 1 << 10)
BATCHED = sized((16, 64, 256, 1000, 1009, 1024, 16384), (64,))
LONG = sized((44_100, 160_000, 176_543, 1 << 20), (3000,))


class Dfti(enum.IntEnum):
    """MKL's codes. The output's strides and distance follow the input's."""

    BACKWARD_SCALE, NUMBER_OF_TRANSFORMS, CONJUGATE_EVEN_STORAGE, PLACEMENT = 5, 7, 10, 11
    INPUT_STRIDES, INPUT_DISTANCE = 12, 14
    COMPLEX, REAL, COMPLEX_COMPLEX, NOT_INPLACE = 32, 33, 39, 44


def ours(task: Task) -> Contender:
    return partial(getattr(dynops, task.name), *task.inputs, *task.sizes)


def with_pytorch(task: Task) -> Contender:
    return partial(getattr(torch.fft, task.name), torch.from_numpy(*task.inputs), *task.sizes)


def with_mkl(task: Task) -> Contender:
    """The MKL inside PyTorch, planned ahead. PyTorch itself plans anew for each call."""
    (x,), (n, axis), (result,) = task.inputs, task.sizes, task.expected
    library = Path(torch.__file__).parent / "lib/libtorch_cpu.so"
    if not (library.exists() and torch.backends.mkl.is_available()):
        raise Skipped("this PyTorch has none")
    mkl, plan, is_inverse = ctypes.CDLL(str(library)), ctypes.c_void_p(), task.name.startswith("i")
    create = getattr(mkl, f"DftiCreateDescriptor_{'s' if x.real.itemsize == 4 else 'd'}_1d")
    create(ctypes.byref(plan), Dfti.REAL if "r" in task.name else Dfti.COMPLEX, ctypes.c_long(n))
    settings: dict[int, object] = {
        Dfti.PLACEMENT: Dfti.NOT_INPLACE,
        Dfti.CONJUGATE_EVEN_STORAGE: Dfti.COMPLEX_COMPLEX,
        Dfti.BACKWARD_SCALE: ctypes.c_double(1 / n),
        Dfti.NUMBER_OF_TRANSFORMS: ctypes.c_long(x.size // x.shape[axis]),
    }
    new_result = partial(np.empty, result.shape, result.dtype)
    for side, array in enumerate((x, new_result())):
        steps = [stride // array.itemsize for stride in array.strides]
        settings[Dfti.INPUT_STRIDES + side] = (ctypes.c_long * 2)(0, steps.pop(axis))
        settings[Dfti.INPUT_DISTANCE + side] = ctypes.c_long(sum(steps))
    for setting in settings.items():
        mkl.DftiSetValue(plan, *setting)
    mkl.DftiCommitDescriptor(plan)
    compute = mkl.DftiComputeBackward if is_inverse else mkl.DftiComputeForward
    compute.argtypes, source = [ctypes.c_void_p] * 3, x.ctypes.data

    def call() -> np.ndarray:
        compute(plan, source, (out := new_result()).ctypes.data)
        return out

    return call


def with_ducc(task: Task) -> Contender:
    (x,), (n, axis), is_inverse = task.inputs, task.sizes, task.name.startswith("i")
    ways = {"rfft": ducc0.fft.r2c, "irfft": partial(ducc0.fft.c2r, lastsize=n)}
    options = {"forward": not is_inverse, "inorm": 2 * is_inverse}
    way = ways.get(task.name, ducc0.fft.c2c)
    return partial(way, x, axes=(axis,), nthreads=dynops.get_num_threads(), **options)


def with_fftw(task: Task) -> Contender:
    """FFTW is planned ahead, by measurement, for an aligned input."""
    (x,), threads = task.inputs, dynops.get_num_threads()
    aligned, (result,) = pyfftw.empty_aligned(x.shape, x.dtype), task.expected
    new_result = partial(pyfftw.empty_aligned, result.shape, result.dtype)
    direction = "FFTW_BACKWARD" if task.name.startswith("i") else "FFTW_FORWARD"
    options = {"threads": threads, "planning_timelimit": PLANNING_SECONDS}
    plan = pyfftw.FFTW(aligned, new_result(), task.sizes[1:], direction, **options)
    aligned[...] = x
    return lambda: plan(output_array=new_result())


PEERS = {"MKL": with_mkl, "PyTorch": with_pytorch}
PEERS |= {"ducc0": ducc0 and with_ducc, "FFTW": pyfftw and with_fftw}


def measure(name: str, shape: tuple[int, ...], axis: int, real: str, words: set[str]) -> Seconds:
    parts = np.random.default_rng(0).standard_normal((2, *shape)).astype(real)
    x = parts[0] if "r" in name else parts[0] + 1j * parts[1]
    x = np.ascontiguousarray(dynops.rfft(x, axis=axis)) if name == "irfft" else x
    expected = getattr(scipy.fft, name)(x, shape[axis], axis)
    peers = {peer: way for peer, way in PEERS.items() if way and peer.lower() in words}
    return race_on(Task(name, (shape[axis], axis), [x], [expected]), {OURS: ours} | peers)


def row(name: str, kind: str, shape: tuple[int, ...], axis: int = -1, real: str = "float32") -> Row:
    case = f"{' x '.join(map(str, shape))}, {real}"
    return Row(
        "signals", f"`{name}`, {kind}", case, None, partial(measure, name, shape, axis, real)
    )


NAMES = "fft", "rfft", "irfft"  # `ifft` runs the stages of `fft`
ROWS = [
    *(row(name, "batches", (BATCH_SAMPLES // n, n)) for name in NAMES for n in BATCHED),
    *(row(name, "one long signal", (n,)) for name in NAMES for n in LONG),
    *(row("fft", "double precision", (BATCH_SAMPLES // n, n), -1, "float64") for n in BATCHED[::2]),
    *(row("fft", "columns", (n, BATCH_SAMPLES // n), 0) for n in BATCHED[::2]),
]

if __name__ == "__main__":
    run(ROWS, {name.lower() for name in PEERS})
