"""Dask arrays in, lazy Dask arrays out. A block is an ordinary call, with the same bits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.operator import Operator
from dynops.core.prototype import Call
from dynops.core.spec import Spec, spec_of
from dynops.core.tiling import ceil_div
from dynops.ops.spectrogram import settings as features
from dynops.ops.stft.settings import Settings, resolve
from dynops.runtime.arrays import as_input, is_lazy
from dynops.runtime.calls import run_call

Inputs = dict[str, Any]


def call(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any], out: Any) -> Any:
    """A wrong argument raises now, not when the result is computed."""
    name, prototype = operator.name, operator.prototype
    if operator.definition or name not in RULES:
        raise InvalidValueError(
            f"{name} takes no Dask array. Use its map_blocks, or compute it first."
        )
    if out is not None:
        raise InvalidValueError(f"{name}: out= cannot be used with Dask. Use the result's store().")
    arguments, given = prototype.bind(inputs, attributes), {}
    for operand in prototype.inputs:
        value = given[operand.name] = arguments[operand.name]
        if is_lazy(value):
            if any(length != length for length in value.shape):
                raise InvalidValueError(
                    f"{name}: {operand.name} needs compute_chunk_sizes() first."
                )
            arguments[operand.name] = Spec(value.shape, value.dtype)
        elif not isinstance(value, str | None):
            array = as_input(value, name, operand.name)
            arguments[operand.name] = spec_of(array)
            # The caller may change it before the result is computed. A packed one is constant.
            given[operand.name] = array.copy() if isinstance(array, np.ndarray) else array
    checked = prototype.check(arguments)
    return RULES[name](operator, checked, given, operator.infer(checked))


def _block(*arrays: Any, operator: Operator, attributes: dict[str, Any]) -> Array:
    """Several results travel as one, side by side on a last axis."""
    found = run_call(operator, arrays, attributes, None)
    return np.stack(found, -1) if isinstance(found, tuple) else found


def _mapped(
    operator: Operator,
    attributes: dict[str, Any],
    inputs: Sequence[tuple[Any, Sequence[Any]]],
    index: Sequence[Any],
    result: Spec,
    **more: Any,
) -> Any:
    """Each input comes with a label for each axis, and `index` has the result's."""
    pairs = [
        part
        for x, labels in inputs
        for part in (x, tuple(map(str, labels)) if is_lazy(x) else None)
    ]
    known = {
        a.name: attributes[a.name] for a in operator.prototype.attributes if a.name in attributes
    }
    meta = np.empty((0,) * len(index), result.dtype)
    return da.blockwise(
        _block,
        tuple(map(str, index)),
        *pairs,
        operator=operator,
        attributes=known,
        meta=meta,
        concatenate=True,
        token=f"dynops-{operator.name}",
        **more,
    )


def _padded(x: Any, s: Settings) -> Any:
    before, after = s.pad, s.n_fft - s.pad - s.covered
    if s.pad_mode == "constant":
        ends = [
            da.zeros((*x.shape[:-1], n), dtype=x.dtype, chunks=(*x.chunks[:-1], -1))
            for n in (before, after)
        ]
    elif s.pad_mode == "circular":
        ends = [x[..., s.length - before :], x[..., :after]]
    elif s.pad_mode == "reflect":
        ends = [x[..., 1 : before + 1][..., ::-1], x[..., s.length - 1 - after : -1][..., ::-1]]
    else:
        ends = (
            [da.repeat(x[..., :1], before, -1), da.repeat(x[..., -1:], after, -1)] if before else []
        )
    return da.concatenate([ends[0], x, ends[1]], -1) if before or after else x


def _framed(
    operator: Operator, attributes: dict[str, Any], s: Settings, inputs: Inputs, result: Spec
) -> Any:
    """Chunks along time become runs of whole frames, each with the overlap that it needs."""
    x, frames, batch = da.asarray(inputs["x"]), s.frames, [*range(len(s.batch))]
    if not result.size:
        return da.zeros(result.shape, dtype=result.dtype, chunks=-1)
    if s.lengths:  # each clip's end must be padded where it lies
        x, counts = x.rechunk({-1: -1}), [frames]
        inputs = inputs | {"lengths": da.asarray(inputs["lengths"]).rechunk(x.chunks[:-1])}
    else:
        overlap = max(0, s.n_fft - s.hop)
        each = ceil_div(max(*x.chunks[-1], overlap, 1), s.hop)
        counts = [min(each, frames - start) for start in range(0, frames, each)]
        sizes = [count * s.hop for count in counts]
        sizes[-1] += s.n_fft - s.hop
        x = _padded(x, s)[..., : sum(sizes)].rechunk({-1: tuple(sizes)})
        if overlap and len(sizes) > 1:
            x = da.overlap.overlap(x, {x.ndim - 1: (0, overlap)}, "none", allow_rechunk=False)
        attributes = attributes | {"center": False, "align_to_window": None}
    labels = {
        "x": [*batch, "time"],
        "window": ["window"],
        "lengths": batch,
        "filters": ["mel", "bin"],
    }
    new_axes = dict(
        zip(
            ("row", "part"),
            (result.shape[len(batch)], *result.shape[len(batch) + 2 :]),
            strict=False,
        )
    )
    return _mapped(
        operator,
        attributes,
        [(value, labels[name]) for name, value in (inputs | {"x": x}).items()],
        [*batch, "row", "time", "part"][: result.ndim],
        result,
        new_axes=new_axes,
        adjust_chunks={"time": tuple(counts)},
    )


def _stft(operator: Operator, call: Call, inputs: Inputs, results: Sequence[Spec]) -> Any:
    s = resolve(call) if operator.name == "stft" else features.resolve_spectrogram(call).stft
    return _framed(operator, dict(call.attributes), s, inputs, results[0])


def _log_mel(operator: Operator, call: Call, inputs: Inputs, results: Sequence[Spec]) -> Any:
    f, attributes = features.resolve_log_mel(call), dict(call.attributes)
    if f.stft.lengths or f.dynamic_range is None or not results[0].size:
        return _framed(operator, attributes, f.stft, inputs, results[0])
    # A clip's peak may be in any chunk, so the clamp is a reduction of its own.
    attributes |= {"preset": None, "hop_length": f.stft.hop, "log": f.log, "dynamic_range": None}
    plain = features.resolve_log_mel(Call(call.inputs, attributes)).stft
    logs = _framed(operator, attributes, replace(plain, frames=f.stft.frames), inputs, results[0])
    peaks = logs.max((-2, -1), keepdims=True)
    return da.map_blocks(_clamped, logs, peaks, f.dynamic_range, *f.rescaling, meta=logs._meta)


def _clamped(logs: Array, peaks: Array, dynamic_range: float, shift: float, scale: float) -> Array:
    """In NumPy, because Dask's own arithmetic may promote on a Python number."""
    return np.asarray((np.maximum(logs, peaks - dynamic_range) + shift) * scale)


def _istft(operator: Operator, call: Call, inputs: Inputs, results: Sequence[Spec]) -> Any:
    batch, time = range(results[0].ndim - 1), "time"
    labelled: list[tuple[Any, list[Any]]] = [
        (da.asarray(inputs["spec"]), [*batch, "bin", "frame"]),
        (inputs["window"], ["window"]),
    ]
    return _mapped(
        operator,
        dict(call.attributes),
        labelled,
        [*batch, time],
        results[0],
        new_axes={time: results[0].shape[-1]},
    )


def _logdet(operator: Operator, call: Call, inputs: Inputs, results: Sequence[Spec]) -> Any:
    batch = [*range(results[0].ndim)]
    labelled = [(inputs["a"], [*batch, "row", "column"])]
    if len(results) == 1:
        return _mapped(operator, {}, labelled, batch, results[0])
    both = _mapped(operator, {}, labelled, [*batch, "result"], results[0], new_axes={"result": 2})
    return both[..., 0], both[..., 1].real


def _matmul(operator: Operator, call: Call, inputs: Inputs, results: Sequence[Spec]) -> Any:
    """K is never cut: that would change the order of the sums."""
    labelled, kept, rank = [], [], max(spec.ndim for spec in call.inputs.values())
    for name, axes in {"a": ["m", "k"], "b": ["k", "n"]}.items():
        x, ndim = inputs[name], call.inputs[name].ndim
        order = ["k"] if ndim == 1 else axes[:: -1 if call.attributes[f"transpose_{name}"] else 1]
        labels = [*range(rank - ndim, rank - 2), *order]
        if isinstance(x, np.ndarray) or is_lazy(x):
            x = da.asarray(x).rechunk({labels.index("k"): -1})
        labelled.append((x, labels))
        kept += [label for label in order if label != "k"]
    packed = {} if is_lazy(labelled[1][0]) else {"n": results[0].shape[-1]}
    return _mapped(
        operator,
        dict(call.attributes),
        labelled,
        [*range(rank - 2), *kept],
        results[0],
        new_axes=packed,
    )


RULES: dict[str, Callable[[Operator, Call, Inputs, Sequence[Spec]], Any]] = {
    "stft": _stft,
    "spectrogram": _stft,
    "log_mel": _log_mel,
    "istft": _istft,
    "logdet": _logdet,
    "slogdet": _logdet,
    "matmul": _matmul,
}
