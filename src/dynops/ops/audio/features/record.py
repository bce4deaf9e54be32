"""The `OpDef`s of the feature operators, which differ only in their signatures and samples."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

from dynops.core.forking import import_whole
from dynops.core.operator import InFolder, OpDef, Samples
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.ops.audio.features.filters import MelDesign, warn_of_empty_filters
from dynops.ops.audio.features.gradient.record import gradient_of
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


def records_of(
    function: Callable[..., object], make_samples: Callable[[], Samples]
) -> tuple[OpDef, OpDef]:
    """The records of a feature operator and of its gradient, from its function and sample calls.

    Its implementations and bindings are those of this folder, each under the name `FEATURES`. Only
    its derivative is its own, since that runs its own gradient.
    """

    def binding(module: ModuleType) -> object:
        if module.__name__.endswith(".torch"):
            return import_whole(f"{__package__}.gradient.torch").derivative_of(operator, gradient)
        return module.FEATURES

    operator = OpDef(
        Prototype.of(function, Operand(("float32", "float64"))),
        infer=infer,
        reference=reference,
        baseline=baseline,
        noisy_reference=reference,
        flops=lambda call: flops(resolve(call).stft),
        make_samples=make_samples,
        implementations=InFolder(__package__, lambda module: module.FEATURES),
        bindings=InFolder(__package__, binding),
    )
    gradient = gradient_of(operator)
    return operator, gradient
