"""The derivatives of the feature operators under PyTorch, and of their backward pass.

Each `through` function takes a gradient for one step's output, and returns that for its input.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from dynops.bindings.functions import call as run
from dynops.bindings.torch.binding import Backward, Gradients, bound
from dynops.core.operator import Derivative, OpDef
from dynops.core.prototype import Call
from dynops.ops.audio.features import torch as steps
from dynops.ops.audio.features.gradient.cpu.clamping import THROUGH_CLAMP
from dynops.ops.audio.features.gradient.record import has_kernel
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE, Features, Normalisation
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.torch import live_frames
from dynops.ops.matmul.op import matmul
from dynops.runtime.arrays import is_traced
from dynops.runtime.devices import is_on_gpu


def _through_clamp(rows: Tensor, live: Tensor | None, dynamic_range: float, grad: Tensor) -> Tensor:
    """The gradient before the clamp. That of the values which were raised goes to the peak."""
    rows = steps.only(live, rows.detach(), -torch.inf)
    if not (is_traced(rows) or is_traced(grad) or is_on_gpu(grad)):
        flat = (each.reshape(-1, rows.shape[-2] * rows.shape[-1]) for each in (rows, grad))
        return THROUGH_CLAMP(*flat, dynamic_range=dynamic_range).view(grad.shape)
    # There are no masks here, since PyTorch is several times slower on booleans than on floats.
    below = rows - rows.amax((-2, -1), keepdim=True)
    kept = torch.ops.aten.threshold_backward(grad, below, -dynamic_range)  # 0 where not above it
    lost, is_peak = (grad - kept).sum((-2, -1), keepdim=True), below.sign().add_(1)
    return torch.addcmul(kept, is_peak, lost / is_peak.sum((-2, -1), keepdim=True))


def _through_normalisation(
    n: Normalisation, values: Tensor | None, live: Tensor | None, grad: Tensor
) -> Tensor:
    """The gradient for rows before their normalisation. Only scaling needs their `values`."""
    result = steps.centred(grad, live) if n.centres else grad
    if values is None:
        return result
    distances = steps.distances_from_mean(values, live)
    variance, divisor = steps.variance_of(n, distances, live)
    along = (grad * (distances if n.centres else steps.only(live, values))).sum(-1, keepdim=True)
    deviation = variance.clamp(min=LEAST_VARIANCE).sqrt()
    by_variance = along * (variance > LEAST_VARIANCE) / (divisor * deviation)
    return (result - distances * (by_variance / (deviation + n.guard))) / (deviation + n.guard)


def _through_clip(
    f: Features, recompute: Callable[[], Tensor], lengths: Tensor | None, grad: Tensor
) -> Tensor:
    """The gradient for the filtered rows, back through normalisation, DCT and clamp.

    A clamp or a scaling depends on all of a clip's rows, so it has to `recompute` them.
    """
    n, live = f.normalisation, None
    if f.whole_clip_option:
        live = None if lengths is None else live_frames(f.stft, lengths, grad)
        grad = steps.only(live, grad.contiguous())
    scales = bool(n and n.scales)
    rows = recompute().contiguous() if scales or f.dynamic_range is not None else grad
    if n:
        values = steps.unnormalised(f, rows, live) if scales else None
        grad = _through_normalisation(n, values, live, grad)
    grad = matmul(steps.matrix(f.cepstra, grad).mT, grad) if f.cepstra else grad
    grad = grad if f.rescaling[1] == 1 else grad * f.rescaling[1]
    return grad if f.dynamic_range is None else _through_clamp(rows, live, f.dynamic_range, grad)


def _turned(f: Features, rows: Tensor) -> Tensor:
    """Change from the shape (..., rows, frames) to that of the results, or back."""
    return rows.mT if f.is_by_frame else rows


def _pull_back(
    function: Callable[[steps.Inputs], Tensor],
    inputs: steps.Inputs,
    wanted: list[str],
    grad: Tensor,
) -> Mapping[str, Tensor]:
    """The gradients for a function's `wanted` inputs, by autograd.

    Only `torch.func` works inside its own transforms, and it does not work under a tracer.
    """
    if torch._C._are_functorch_transforms_active():
        own = {name: inputs[name] for name in wanted}
        return dict(torch.func.vjp(lambda own: function({**inputs, **own}), own)[1](grad)[0])
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in (grad, *inputs.values()))
    with torch.enable_grad():
        # A view of each keeps the paths between the inputs themselves out of their gradients.
        own = {name: inputs[name].view_as(inputs[name]).requires_grad_() for name in wanted}
        result = function({**inputs, **own})
    found = torch.autograd.grad(result, [*own.values()], grad, create_graph=is_recorded)
    return dict(zip(own, found, strict=True))


def _named(given: Backward) -> tuple[steps.Inputs, list[str]]:
    """A call's tensors by name, and the names of those that need a gradient."""
    present = [pair for pair in zip(given.inputs, given.needs, strict=False) if pair[0] is not None]
    named = [*zip(given.call.inputs, present, strict=True)]
    inputs = {name: x for name, (x, _) in named}
    return inputs, [name for name, (_, need) in named if need]


def _in_order(given: Backward, gradients: Mapping[str, Tensor]) -> Gradients:
    """Gradients by name, as one for each of the call's inputs."""
    names = iter(given.call.inputs)
    return [None if x is None else gradients.get(next(names)) for x in given.inputs]


def _run(operator: OpDef, call: Call, inputs: steps.Inputs) -> Tensor:
    """Run an operator that takes the arguments of this call."""
    prototype, arguments = operator.prototype, {**call.given, **inputs}
    arrays, attributes = (
        tuple(arguments.get(each.name) for each in kind)
        for kind in (prototype.inputs, prototype.attributes)
    )
    found: Tensor = run(operator, arrays, attributes, None)
    return found


def backward(rows: OpDef, gradient: OpDef, given: Backward) -> Gradients:
    """The gradients of a feature operator. That of the signal alone is one fused pass."""
    f, (grad,), (inputs, wanted) = resolve(given.call), given.grads, _named(given)
    if 0 in grad.shape:
        return _in_order(given, {name: torch.zeros_like(inputs[name]) for name in wanted})

    def recompute() -> Tensor:
        return _turned(f, _run(rows, given.call, inputs))

    grad = _through_clip(f, recompute, inputs.get("lengths"), _turned(f, grad))
    if wanted == ["x"] and has_kernel(f.stft):
        return [_run(gradient, given.call, {**inputs, "grad": _turned(f, grad)})]
    return _in_order(given, _pull_back(partial(steps.filtered_rows, f), inputs, wanted, grad))


@cache  # so that the operator for its rows is registered once
def derivative_of(operator: OpDef, gradient: OpDef) -> Derivative:
    """A feature operator's rules, given the operator of its backward pass."""
    name = f"{operator.name}_rows"  # the same operator, as far as its filtered rows
    rows = replace(operator, prototype=replace(operator.prototype, name=name))
    for each in (rows, gradient):  # a cached graph looks for them by name
        bound(each)
    return Derivative(partial(backward, rows, gradient), batched=("x", "lengths"))


def second_backward(given: Backward) -> Gradients:
    """The gradients of the backward pass itself, by autograd on the composition."""
    f, (inputs, wanted) = resolve(given.call), _named(given)

    def first(own: steps.Inputs) -> Tensor:
        grad = _turned(f, own["grad"])
        wide = {**own, "x": own["x"].to(grad.dtype)}  # as the kernels widen halves
        return _pull_back(partial(steps.filtered_rows, f), wide, ["x"], grad)["x"]

    return _in_order(given, _pull_back(first, inputs, wanted, given.grads[0]))


GRADIENT = Derivative(second_backward, batched=("x", "lengths", "grad"))
