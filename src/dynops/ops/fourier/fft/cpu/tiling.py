"""The schedule, rows and steps of a transform. A tile is a few signals, or a part of a long one."""

import functools
import math
import operator
from dataclasses import dataclass

from dynops.compiler.simd import VectorType
from dynops.core.device import Device
from dynops.core.dtypes import DType, complex_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec, aligned, ceil_div, odd_lines
from dynops.core.workspace import Region
from dynops.ops.fourier.cpu.schedule import FftSchedule, Schedule, fft_schedule
from dynops.ops.fourier.fft.cpu.bluestein import LongBluesteinSchedule
from dynops.ops.fourier.fft.cpu.four_step import FourStepSchedule, four_step_schedule
from dynops.ops.fourier.fft.settings import Transform, resolve
from dynops.runtime.cpu.tiling import CpuTiling, Step, threads_worth

LEAST_FOUR_STEP = 1 << 17  # points, from which it replaces a fold, so that threads can share it
COLUMNS_AT_ONCE = 16  # signals that are not dense: enough to use whole cache lines
PARTS_FOR_A_THREAD = 4
LEAST_SHARED_NANOSECONDS = 120_000  # of a signal that threads share


@dataclass(frozen=True)
class TransformTiling(CpuTiling):
    """How a call's signals pass through the stages. `signals.py` explains slots and parts."""

    transform: Transform
    output: Spec
    schedule: Schedule
    per_tile: int  # signals in a tile
    parts: int  # of each signal; if there are several, each stage is a step
    rows: dict[str, int]  # each row's offset in a slot
    pitch: int  # bytes from slot to slot
    is_scattered: bool  # whether a last stage scales the results, or moves them to the output


@functools.lru_cache(256)
def choose_schedule(n: int, is_real: bool, real: DType, device: Device) -> Schedule:
    """Choose the method by the length alone. It must serve one signal as well as a batch."""
    vector = VectorType(real, device.lanes(real.itemsize))
    plain = FftSchedule(n, is_real, vector, device, True)
    is_folded = plain.method.name == "fold" and plain.points < LEAST_FOUR_STEP
    if is_folded or plain.points * 2 * vector.nbytes <= 2 * device.l1_bytes:
        return fft_schedule(n, is_real, vector, device, True)
    if found := four_step_schedule(n, is_real, vector, device):
        return found
    is_long = plain.bluestein and plain.length >= LEAST_FOUR_STEP
    return LongBluesteinSchedule(n, is_real, vector, device, True) if is_long else plain


def is_packed_inverse(t: Transform) -> bool:
    """Whether a real signal's samples come in pairs, from an FFT of half its length."""
    return t.operator == "irfft" and t.n % 2 == 0


def scales_as_it_stores(schedule: Schedule) -> bool:
    """Whether the FFT's own last stage can apply the norm's factor."""
    return not (schedule.packed or schedule.bluestein)


def _is_dense(t: Transform, array: Spec) -> bool:
    """Whether the entries of each signal are adjacent in an array."""
    return array.strides[t.axis] == array.dtype.itemsize or t.n == 1


def _row_sizes(t: Transform, out: Spec, schedule: Schedule) -> dict[str, int]:
    """The bytes of each row that a signal needs on its way from `x` to the output."""
    sizes, entry_bytes = dict[str, int](), schedule.entry_bytes
    is_four_step = isinstance(schedule, FourStepSchedule)
    read = t.real if schedule.takes_reals else complex_dtype(t.real)
    if t.x.dtype != read or t.present < t.taken or not _is_dense(t, t.x):
        sizes["gathered"] = t.taken * read.itemsize + schedule.vector.nbytes
    preprocesses_as_it_loads = is_packed_inverse(t) and (schedule.is_bundle or is_four_step)
    if t.operator == "irfft" and not preprocesses_as_it_loads:
        sizes["preprocessed"] = (schedule.n + 1) * entry_bytes
    sizes |= schedule.slot_rows
    # Unless it is packed, the four-step FFT writes a real signal's upper bins too.
    written = (schedule.n if is_four_step and not schedule.packed else schedule.bins) * entry_bytes
    if written != t.count * out.dtype.itemsize or not _is_dense(t, out):
        sizes["results"] = written
    return sizes


def _lay_out_slot(sizes: dict[str, int]) -> tuple[dict[str, int], int]:
    """Each row's offset in a slot, and the pitch of the slots."""
    rows, end = dict[str, int](), 0
    for name, nbytes in sizes.items():
        rows[name], end = end, end + aligned(nbytes)
    return rows, odd_lines(end) if end else 0


def _signals_per_tile(t: Transform, out: Spec, schedule: Schedule, pitch: int) -> int:
    """Count a tile's signals: those that the FFT takes at once, or more if they are columns."""
    columns, l2_bytes = 1, schedule.device.l2_bytes
    if not (_is_dense(t, t.x) and _is_dense(t, out)) and 2 * pitch <= l2_bytes:
        fitting = 2 * l2_bytes // pitch
        columns = min(COLUMNS_AT_ONCE, 1 << (fitting.bit_length() - 1))
    return max(columns, schedule.frames_per_tile)


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> TransformTiling:
    """Give each thread whole signals, or share out parts of them if they are few and long."""
    t, (out,) = resolve(call), outputs
    length = operator.index(t.n // 2 if is_packed_inverse(t) else t.n)
    schedule = choose_schedule(length, t.operator == "rfft", t.real, device)
    rows, pitch = _lay_out_slot(_row_sizes(t, out, schedule))
    is_scaled = (t.scale != 1 or t.is_inverse) and not scales_as_it_stores(schedule)
    is_scattered = is_scaled or "results" in rows
    before = ["gather"] * ("gathered" in rows) + ["mirror"] * ("preprocessed" in rows)

    signals, nanoseconds = math.prod(t.batch), schedule.frame_nanoseconds()
    threads = min(device.cores, threads_worth(nanoseconds))
    can_share = bool(schedule.shared_steps) and nanoseconds >= LEAST_SHARED_NANOSECONDS
    if can_share and signals < threads:
        per_tile, parts = 1, PARTS_FOR_A_THREAD * threads
        each_step = nanoseconds / parts / len(schedule.shared_steps)
        sharing = f"1 / {parts} of a signal", signals * parts, each_step, threads
        names = [*before, *schedule.shared_steps, *["scatter"] * is_scattered]
        steps = [
            Step(name, *sharing, stages=tuple(schedule.describe()) if n == len(before) else ())
            for n, name in enumerate(names)
        ]
        slots = Region("slots", signals * pitch)
    else:
        per_tile, parts = _signals_per_tile(t, out, schedule, pitch), 1
        stages = *before, *schedule.describe(), *["scale and scatter"] * is_scattered
        each, tiles = f"{per_tile} signal{'s' * (per_tile > 1)}", ceil_div(signals, per_tile)
        steps = [Step("transform", each, tiles, per_tile * nanoseconds, device.cores, stages)]
        slots = Region("slots", min(per_tile, signals) * pitch, per_thread=True)

    regions = [*schedule.regions]
    if is_packed_inverse(t) and schedule.is_bundle:  # it loads one bin more than it has points
        regions.append(Region("last bin", 2 * schedule.vector.nbytes, per_thread=True))
    common = schedule.strategy, schedule.why, (*steps,), (*regions, slots)
    return TransformTiling(*common, t, out, schedule, per_tile, parts, rows, pitch, is_scattered)
