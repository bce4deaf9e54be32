"""The parts of an `OpDef` that the feature operators share."""

from collections.abc import Callable

from dynops.core.dtypes import compute_dtype
from dynops.core.operator import Case, OpDef, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec, c_strides
from dynops.ops.audio.features.filters import MelDesign, warn_of_empty_filters
from dynops.ops.audio.features.reference import reference
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.reference import flops


def infer(call: Call) -> tuple[Spec, ...]:
    """Bins and clips are stored frame by frame; otherwise in C order, as models take them."""
    f = resolve(call)
    s, real = f.stft, compute_dtype(f.stft.signal.dtype)
    if isinstance(f.filters, MelDesign):
        warn_of_empty_filters(s.operator, f.filters)
    if f.is_by_frame:
        return (Spec((*s.batch, s.result_frames, f.rows), real),)
    *batch, frame, row = c_strides((*s.batch, s.result_frames, f.rows), real.itemsize)
    strides = None if f.filters and not s.is_ragged else (*batch, row, frame)
    return (Spec((*s.batch, f.rows, s.result_frames), real, strides),)


def sample_call(
    shape: tuple[int, ...], dtype: str = "float32", *more: Spec | str | None, **attributes: object
) -> Case:
    return Case((Spec(shape, dtype), *more), attributes)


def mel_case(
    shape: tuple[int, ...] = (999,),
    dtype: str = "float32",
    *more: Spec | str | None,
    **attributes: object,
) -> Case:
    return sample_call(shape, dtype, *more, **{"sample_rate": 16_000} | attributes)


def record_of(function: Callable[..., object], make_samples: Callable[[], Samples]) -> OpDef:
    return OpDef.built_in(
        function,
        Operand(("float32", "float64")),
        infer=infer,
        reference=reference,
        flops=lambda call: flops(resolve(call).stft),
        make_samples=make_samples,
    )
