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
from dynops.ops.fourier.fft.cpu.four_step import FourStepSchedule, four_step_schedule
from dynops.ops.fourier.fft.settings import Transform, resolve
from dynops.runtime.cpu.tiling import CpuTiling, Step, threads_worth

LEAST_FOUR_STEP = 1 << 17  # points, from which it replaces a fold, so that threads can share it
COLUMNS_AT_ONCE = 16  # signals that are not dense: enough to use whole cache lines
PARTS_FOR_A_THREAD = 4
LEAST_SHARED_NANOSECONDS = 120_000  # of a signal that threads share


@dataclass(frozen=True)
class TransformTiling(CpuTiling):
    transform: Transform
    output: Spec
    schedule: Schedule
    per_tile: int  # signals
    parts: int  # of each signal; if there are several, each stage is a step
    rows: dict[str, int]  # the offset of each in a slot
    pitch: int
    is_scattered: bool


@functools.lru_cache(256)
def choose_schedule(n: int, is_real: bool, real: DType, device: Device) -> Schedule:
    """Choose the method by the length alone. It must serve one signal as well as a batch."""
    vector = VectorType(real, device.lanes(real.itemsize))
    plain = FftSchedule(n, is_real, vector, device, True)
    is_folded = plain.method.name == "fold" and plain.points < LEAST_FOUR_STEP
    if is_folded or plain.points * 2 * vector.nbytes <= 2 * device.l1_bytes:
        return fft_schedule(n, is_real, vector, device, True)
    return four_step_schedule(n, is_real, vector, device) or plain


def is_packed_inverse(t: Transform) -> bool:
    """Whether a real signal's samples come in pairs, from an FFT of half its length."""
    return t.operator == "irfft" and t.n % 2 == 0


def scales_as_it_stores(schedule: Schedule) -> bool:
    return not (schedule.packed or schedule.bluestein)


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> TransformTiling:
    t, (out,) = resolve(call), outputs
    length = operator.index(t.n // 2 if is_packed_inverse(t) else t.n)
    schedule = choose_schedule(length, t.operator == "rfft", t.real, device)
    is_four_step, entry = isinstance(schedule, FourStepSchedule), complex_dtype(t.real)
    read = t.real if schedule.takes_reals else entry
    is_dense = [x.strides[t.axis] == x.dtype.itemsize or t.n == 1 for x in (t.x, out)]

    sizes, words = dict[str, int](), schedule.describe()
    if t.x.dtype != read or t.present < t.taken or not is_dense[0]:
        sizes["gathered"] = t.taken * read.itemsize + schedule.vector.nbytes
    if t.operator == "irfft" and not (
        is_packed_inverse(t) and (schedule.is_bundle or is_four_step)
    ):
        sizes["preprocessed"] = (length + 1) * entry.itemsize
    if isinstance(schedule, FourStepSchedule):
        sizes["middle"] = schedule.middle_bytes
    written = (length if is_four_step and not schedule.packed else schedule.bins) * entry.itemsize
    if written != t.count * out.dtype.itemsize or not is_dense[1]:
        sizes["results"] = written
    is_scaled = (t.scale != 1 or t.is_inverse) and not scales_as_it_stores(schedule)
    is_scattered = is_scaled or "results" in sizes
    rows, end = dict[str, int](), 0
    for name, nbytes in sizes.items():
        rows[name], end = end, end + aligned(nbytes)
    pitch = odd_lines(end) if end else 0

    signals, nanoseconds, per_tile = math.prod(t.batch), schedule.frame_nanoseconds(), 1
    if not all(is_dense) and 2 * pitch <= device.l2_bytes:
        per_tile = min(COLUMNS_AT_ONCE, 1 << (2 * device.l2_bytes // pitch).bit_length() - 1)
    per_tile = max(per_tile, schedule.frames_per_tile)
    before = ["gather"] * ("gathered" in rows) + ["mirror"] * ("preprocessed" in rows)
    threads = min(device.cores, threads_worth(nanoseconds))
    if is_four_step and signals < threads and nanoseconds >= LEAST_SHARED_NANOSECONDS:
        names = [*before, "columns", "rows", *["scatter"] * is_scattered]
        per_tile, parts = 1, PARTS_FOR_A_THREAD * threads
        sharing = f"1 / {parts} of a signal", signals * parts, nanoseconds / parts / 2, threads
        steps = [Step(name, *sharing, (*words,) * (name == "columns")) for name in names]
        slots = Region("slots", signals * pitch)
    else:
        tiles, parts = ceil_div(signals, per_tile), 1
        words = [*before, *words, *["scale and scatter"] * is_scattered]
        each = f"{per_tile} signal{'s' * (per_tile > 1)}", tiles, per_tile * nanoseconds
        steps = [Step("transform", *each, device.cores, (*words,))]
        slots = Region("slots", min(per_tile, signals) * pitch, per_thread=True)
    spare = Region("last bin", 2 * schedule.vector.nbytes, per_thread=True)
    regions = *schedule.regions, *[spare] * (is_packed_inverse(t) and schedule.is_bundle), slots
    plan = schedule, per_tile, parts, rows, pitch, is_scattered
    return TransformTiling(schedule.strategy, schedule.why, (*steps,), regions, t, out, *plan)
