"""A layout conversion as strided copies, and the rules that join its arguments."""

from typing import NamedTuple

from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div

BLOCKED = "NC1HWC0"
AXES = {
    "NCHW": ("N", "C", "H", "W"),
    "NHWC": ("N", "H", "W", "C"),
    BLOCKED: ("N", "C1", "H", "W", "C0"),
}


class Copy(NamedTuple):
    """A copy of one box of elements between two arrays. Offsets and strides are in bytes."""

    name: str
    shape: tuple[int, ...]
    source_offset: int | None  # None for zeros
    source_strides: tuple[int, ...]
    target_offset: int
    target_strides: tuple[int, ...]


def lengths(call: Call) -> dict[str, int]:
    """Check the call, and return the length of every axis of any layout, by its name."""
    x, given = call.inputs["x"], call.attributes
    source, c0, channels = given["source"], given["c0"], given["channels"]
    if x.ndim != len(AXES[source]):
        raise InvalidValueError(
            f"convert_layout: x has shape {x.shape}, but source={source!r} "
            f"has {len(AXES[source])} axes: {', '.join(AXES[source])}."
        )
    found = dict(zip(AXES[source], x.shape, strict=True))
    if source != BLOCKED:
        if channels not in (None, found["C"]):
            raise InvalidValueError(
                f"convert_layout: channels={channels}, but x has {found['C']} "
                f"(shape {x.shape}, {source}). Leave channels out."
            )
    elif found["C0"] != c0:
        raise InvalidValueError(
            f"convert_layout: c0={c0}, but x has blocks of {found['C0']} (shape {x.shape}). "
            f"Pass c0={found['C0']}."
        )
    elif channels is None:
        if given["target"] != BLOCKED:
            raise MissingArgumentError(
                f"convert_layout: channels is required to leave {BLOCKED}, whose last block may "
                "hold padding. Pass the original number of channels."
            )
        channels = found["C1"] * c0
    elif ceil_div(channels, c0) != found["C1"]:
        raise InvalidValueError(
            f"convert_layout: channels={channels} makes {ceil_div(channels, c0)} blocks of {c0}, "
            f"but x has {found['C1']} (shape {x.shape}). Pass the original number of channels."
        )
    channels = found.get("C", channels)
    return found | {"C": channels, "C0": c0, "C1": ceil_div(channels, c0)}


def result_spec(call: Call) -> Spec:
    found = lengths(call)
    return Spec([found[axis] for axis in AXES[call.attributes["target"]]], call.inputs["x"].dtype)


def copies(call: Call, out: Spec) -> list[Copy]:
    """The copies that make the result: whole blocks of channels, a ragged block, its padding."""
    source, target, found = call.attributes["source"], call.attributes["target"], lengths(call)
    c0 = found["C0"] if BLOCKED in (source, target) else found["C"]
    whole, ragged = divmod(found["C"], c0)

    def blocked_strides(spec: Spec, layout: str) -> tuple[int, ...]:
        """An array's strides along the five axes of NC1HWC0, whatever its own layout is."""
        strides = dict(zip(AXES[layout], spec.strides, strict=True))
        if layout != BLOCKED:
            strides |= {"C1": c0 * strides["C"], "C0": strides["C"]}
        return tuple(strides[axis] for axis in AXES[BLOCKED])

    def box(blocks: int, channels: int) -> tuple[int, ...]:
        return found["N"], blocks, found["H"], found["W"], channels

    reads, writes = blocked_strides(call.inputs["x"], source), blocked_strides(out, target)
    last_read, last_write = whole * reads[1], whole * writes[1]
    padding = c0 - ragged if ragged and target == BLOCKED else 0
    every = [
        Copy("copy", box(whole, c0), 0, reads, 0, writes),
        Copy("copy the last block", box(1, ragged), last_read, reads, last_write, writes),
        Copy("pad", box(1, padding), None, (0,) * 5, last_write + ragged * writes[4], writes),
    ]
    return [copy for copy in every if 0 not in copy.shape]
