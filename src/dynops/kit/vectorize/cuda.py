"""An item operator on a GPU: a launch for each stage, with a thread for each item."""

import functools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from triton.runtime.cache import get_cache_manager

from dynops.compiler.fingerprint import fingerprint
from dynops.compiler.items.stages import Notes, Stage, sum_dtype
from dynops.compiler.pointers import WORD
from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.dtypes import Array
from dynops.core.errors import DeviceLimitError, show_bytes
from dynops.core.forking import LOADING, import_whole
from dynops.core.operator import Implementation, OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.kit.vectorize.built_in import in_pytorch
from dynops.kit.vectorize.cuda_kernels import LIBRARIES, add_threads, run_items, set_word
from dynops.kit.vectorize.jobs import Job, Planner, Strided
from dynops.kit.vectorize.operator import ItemOperator, Resolved
from dynops.runtime.cpu.failures import NO_FAILURE
from dynops.runtime.cuda.launch import (
    Address,
    Addresses,
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Report,
    Scratch,
    Step,
)
from dynops.runtime.cuda.sizes import opaque

THREADS = 128  # in a program
MOST_THREADS, MOST_SUMMING_THREADS = 1 << 20, 1 << 15
SUM_BYTES, TAPE_BYTES = 64 << 20, 1 << 30  # fewer threads run if they would need more
MOST_SCRATCH_BYTES = 64 << 10  # an item with more is too much work for one thread
FIXED_WORDS, MOST_WORDS = 8, 480  # among a function's arguments; a kernel's have 4 KiB
BATCH_AXES, SUM_BLOCK = 3, 1024
INT64, BYTE = np.dtype(np.int64), np.dtype(np.uint8)
FAILURE = Scratch("first failure", INT64, 1)

_NOTES: dict[str, Notes] = {}


def _library(
    record: OpDef, stage: Stage, rank: int, words: int, gpu: GpuProperties
) -> tuple[str, Notes]:
    """A stage's function, by its symbol. Triton links its IR from a file in its own cache."""
    name = record.name
    if words > MOST_WORDS:
        raise DeviceLimitError(f"{name}: it has too many operands and axes for a GPU. Stack some.")
    key = fingerprint(stage.key, rank, gpu.backend)
    with LOADING:
        if (symbol := f"items_{key[:32]}") not in _NOTES:
            cache, file = get_cache_manager(key), f"{symbol}.ll"
            if not cache.has_file(file):
                lowering = import_whole("dynops.compiler.items.gpu")
                text, notes, _ = lowering.trace_stage(
                    stage, symbol, rank, words, gpu.backend == "hip"
                )
                cache.put(f"; {json.dumps(notes)}\n{text}", file)
            LIBRARIES[symbol] = cache.get_file(file)
            first_line = Path(LIBRARIES[symbol]).read_text().partition("\n")[0]
            _NOTES[symbol] = Notes(*json.loads(first_line.removeprefix(";")))
    if (nbytes := _NOTES[symbol].scratch_bytes) > MOST_SCRATCH_BYTES:
        way_out = "Make a long axis dynamic" if record.owner else f"Use {in_pytorch(name)}"
        raise DeviceLimitError(
            f"{name}: one item's arrays take {show_bytes(nbytes)} at a time, but a GPU thread has "
            f"{show_bytes(MOST_SCRATCH_BYTES)}. {way_out}, or run it on the CPU."
        )
    return symbol, _NOTES[symbol]


def _threads(job: Job, tape_bytes: int) -> int:
    """How many threads share the items. With sums it decides their order, so no GPU changes it."""
    most = MOST_SUMMING_THREADS if job.summed else MOST_THREADS
    by_memory = min(TAPE_BYTES // max(tape_bytes, 1), SUM_BYTES // max(job.sum_size * WORD, 1))
    return max(1, min(job.items, most, max(THREADS, by_memory)))


def _launches(record: OpDef, own: Resolved, job: Job, gpu: GpuProperties) -> list[Step]:
    """The launch of one stage, and those that add up its sums."""
    prototype, moved = record.prototype, (*job.inputs, *job.outputs)

    def address(array: Strided) -> Address | Scratch:
        if isinstance(array.place, str):
            return Scratch(array.place, array.dtype, array.size)
        return Address((*prototype.inputs, *prototype.outputs)[array.place].name, array.dtype)

    axes = merge_axes(job.batch, *(array.batch_strides for array in moved))
    axes = (*[BatchAxis(1, (0,) * len(moved))] * (BATCH_AXES - len(axes)), *axes)
    sizes = [*(axis.length for axis in axes), *(own.lengths[x] for x in job.stage.dynamic_axes)]
    for index, array in enumerate(moved):
        sizes += [*(axis.strides[index] for axis in axes), *array.strides]
    words = FIXED_WORDS + len(job.shared) + len(moved) + len(sizes)
    symbol, notes = _library(record, job.stage, len(axes), words, gpu)
    threads = _threads(job, tape_bytes := notes.tape_bytes(own.lengths))
    whose = "shared " if own.batch and not job.batch else ""
    tapes = Scratch(f"{whose}tapes", BYTE, threads * tape_bytes)
    sums = Scratch(f"{whose}sums", INT64, threads * job.sum_size)
    arguments: dict[str, Argument] = {
        "constants": job.constants,
        "addresses": Addresses((tapes, sums, FAILURE, *map(address, (*job.shared, *moved)))),
        "sizes": opaque([job.items, threads, tape_bytes, *sizes]),
        "SYMBOL": symbol,
        "THREADS": THREADS,
    }
    programs, warps = ceil_div(threads, THREADS), THREADS // gpu.warp_size
    library = symbol, LIBRARIES[symbol]
    launches: list[Step] = [GridLaunch(run_items, programs, arguments, warps, library=library)]
    for output in job.summed:
        arguments = {
            "sums": replace(sums, dtype=sum_dtype(output.dtype)),
            "out": address(output),
            "threads": threads,
            "shape": opaque([1, *output.shape][::-1]),
            "strides": opaque(x // output.dtype.itemsize for x in [0, *output.strides][::-1]),
            "BLOCK": SUM_BLOCK,
        }
        launches.append(GridLaunch(add_threads, output.size, arguments))
        sums = replace(sums, offset=sums.offset + output.size * threads * WORD)
    return launches


def _raise_first(operator: ItemOperator, own: Resolved, failures: Array) -> None:
    """Raise the error of the first item that has failed, if one has."""
    if failures[0] != NO_FAILURE:
        raise operator.error(own.function, own.batch, int(failures[0]))


def tile(planner: Planner, call: Call, specs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    """Plan each stage's launches, and a report of the first failure if items can fail."""
    operator, own, jobs = planner(call, specs)
    steps = [step for job in jobs for step in _launches(operator.caller, own, job, gpu)]
    if jobs[-1].stage.is_checked:
        steps.insert(0, GridLaunch(set_word, 1, {"word": FAILURE, "value": NO_FAILURE}, 1))
        steps.append(Report(FAILURE, functools.partial(_raise_first, operator, own)))
    return GpuTiling("threads", "each thread computes an item", steps)


def implementation(planner: Planner) -> Implementation:
    return Implementation(functools.partial(tile, planner))
