"""Checking and timing one piece of work on a GPU. The GPU's time and the host's are taken apart."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
import triton

import dynops
from benchmarks.gpu_work import DEVICE, WORKS, Work
from benchmarks.trial import sized
from dynops.core.measures import median_error, rms_error
from dynops.runtime import devices
from dynops.runtime.cuda.gpu import Burst, Gpu
from dynops.runtime.registry import find_operator

ROUNDS = sized(5, 1)
ROUND_SECONDS, MOST_CALLS = 0.004, sized(60, 1)
CYCLED_BYTES, MOST_COPIES = 200 << 20, sized(60, 1)  # four times an H100's L2
LONGEST_CYCLE_SECONDS = 0.03  # slow calls take fewer copies: the cache is nothing to them
CHECKED_ITEMS = 1000  # of a batch
WIDER = {torch.complex64: torch.complex128, torch.complex128: torch.complex128}
WORST_ERROR = 1e-2  # beyond it a result is wrong, whatever its dtype

Calls = Sequence[Callable[[], object]]  # the same work on each copy of the inputs


class Result(NamedTuple):
    own: Burst
    peer: Burst
    copy: Burst  # of as many bytes as the work reads and writes
    error: float
    peer_error: float

    @property
    def lead(self) -> float:
        return self.peer.on_gpu / self.own.on_gpu


@functools.cache
def opened_gpu() -> Gpu:
    """This process's GPU. A trial on a machine that has none gets the tests' emulator."""
    if DEVICE == "cpu":
        from tests.cuda.emulator.gpu import install

        install()
        devices._host_tensors_are_on_gpu = lambda: True
    return devices.gpu_backend().gpu


def describe_machine() -> str:
    versions = f"PyTorch {torch.__version__} and Triton {triton.__version__}"
    return f"{opened_gpu().properties.label}, with dynops {dynops.__version__}, {versions}"


def finish() -> None:
    """Wait for the GPU. Once a kernel has faulted, this raises for the rest of the process."""
    opened_gpu().finish()


def copies_of(inputs: Sequence[object]) -> list[list[object]]:
    """Enough of them that none is found in the cache."""
    nbytes = sum(x.nbytes for x in inputs if torch.is_tensor(x))
    count = min(math.ceil(CYCLED_BYTES / nbytes), MOST_COPIES)
    return [[x.clone() if torch.is_tensor(x) else x for x in inputs] for _ in range(count)]


def _burst(calls: Calls, count: int, head_start: float) -> Burst:
    """The seconds for one call."""
    taken = opened_gpu().burst([calls[n % len(calls)] for n in range(count)], head_start)
    return Burst(*(seconds / count for seconds in taken))


def race(contenders: Mapping[str, Calls], rounds: int = ROUNDS) -> dict[str, Burst]:
    """The median seconds of a call, over rounds that take the contenders in turn."""
    bursts = {}
    for name, all_calls in contenders.items():
        _burst(all_calls, 1, 0)
        calls = all_calls[: math.ceil(LONGEST_CYCLE_SECONDS / _burst(all_calls, 1, 0).on_gpu)]
        seconds, enqueuing = _burst(calls, len(calls), 0)
        count = len(calls) * math.ceil(min(ROUND_SECONDS / seconds, MOST_CALLS) / len(calls))
        bursts[name] = calls, count, 1.5 * count * enqueuing
    taken = [{name: _burst(*burst) for name, burst in bursts.items()} for _ in range(rounds)]
    return {
        name: Burst(*map(statistics.median, zip(*(own[name] for own in taken), strict=True)))
        for name in contenders
    }


def errors(work: Work, inputs: list[object], result: torch.Tensor) -> list[float]:
    """Our error and PyTorch's, against PyTorch in float64."""
    wide = [x.to(WIDER.get(x.dtype, torch.float64)) if torch.is_tensor(x) else x for x in inputs]
    exact, *results = (
        x[: CHECKED_ITEMS if x.ndim < 3 else 4].to(WIDER.get(x.dtype, torch.float64)).cpu().numpy()
        for x in (work.peer(*wide), result, work.peer(*inputs))
    )
    return [(median_error if work.operator == "slogdet" else rms_error)(x, exact) for x in results]


def ours(work: Work, inputs: list[object]) -> Callable[[], torch.Tensor | tuple[torch.Tensor, ...]]:
    """The work as a call of the public function, which allocates as PyTorch's does."""
    names = [operand.name for operand in find_operator(work.operator).prototype.inputs]
    arrays = dict(zip(names[1:], inputs[1:], strict=False))
    return functools.partial(getattr(dynops, work.operator), inputs[0], **arrays, **work.attributes)


def warm(title: str) -> None:
    """Do a piece of work once, so that its kernels are in Triton's cache."""
    gpu, work = opened_gpu(), WORKS[title]
    ours(work, work.inputs())()
    gpu.finish()
    torch.cuda.empty_cache()  # the other processes need the memory


def measure(title: str) -> Result:
    """Check a piece of work, and then time it."""
    opened_gpu()
    torch.manual_seed(0)
    work = WORKS[title]
    copies = copies_of(work.inputs())
    calls = [ours(work, own) for own in copies]
    outputs = found if isinstance(found := calls[0](), tuple) else (found,)
    error, theirs = errors(work, copies[0], outputs[-1])
    if not error < WORST_ERROR:
        raise ArithmeticError(f"The result is wrong: its error is {error:.1e}.")
    moved = sum(x.nbytes for x in (*copies[0], *outputs) if torch.is_tensor(x))
    halves = [torch.empty(2, moved // 32 * 16, dtype=torch.int8, device=DEVICE) for _ in copies]
    bursts = race({
        "dynops": calls,
        "PyTorch": [functools.partial(work.peer, *each) for each in copies],
        "copy": [functools.partial(half[0].copy_, half[1]) for half in halves],
    })  # fmt: skip
    return Result(*bursts.values(), float(error), float(theirs))
