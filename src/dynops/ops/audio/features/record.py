"""The parts of an `OpDef` that the feature operators share."""

from collections.abc import Callable
from functools import partial

from dynops.core.operator import OpDef, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.ops.audio.features.filters import MelDesign, warn_of_empty_filters
from dynops.ops.audio.features.reference import baseline, reference
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.reference import case_of, flops


def infer(call: Call) -> tuple[Spec, ...]:
    """The result's shape and layout.

    Features are in C order, as models take them. Spectrograms and the results of `Clips` are stored
    frame by frame.
    """
    f = resolve(call)
    s = f.stft
    if isinstance(f.filters, MelDesign) and call.operator == s.operator:
        warn_of_empty_filters(s.operator, f.filters)
    if f.is_by_frame:
        return (Spec((*s.batch, s.result_frames, f.rows), s.real),)
    if f.filters and not s.is_ragged:
        return (Spec((*s.batch, f.rows, s.frames), s.real),)
    return (s.frame_major(f.rows, s.real),)


mel_case = partial(case_of, sample_rate=16_000)


def record_of(function: Callable[..., object], make_samples: Callable[[], Samples]) -> OpDef:
    """The `OpDef` of a feature operator, from its public function and its sample calls."""
    return OpDef.built_in(
        function,
        Operand(("float32", "float64")),
        infer=infer,
        reference=reference,
        baseline=baseline,
        noisy_reference=reference,
        flops=lambda call: flops(resolve(call).stft),
        make_samples=make_samples,
    )
