"""Tiling choices that `dynops tune` has stored, as plans look them up. No plan ever searches."""

import functools
import hashlib
import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dynops.compiler import cache
from dynops.core.device import Processor
from dynops.core.errors import Error
from dynops.core.forking import import_whole
from dynops.core.operator import Choices, OpDef
from dynops.core.prototype import Call
from dynops.core.replay import Symbol
from dynops.core.spec import MAYBE_CONJUGATE, Spec, c_strides


class Key(NamedTuple):
    """What a stored tuning applies to."""

    cpu: str  # or the GPU
    kernel: str  # a digest of the operator's source
    threads: int
    bucket: str


def file_for(operator: str) -> Path:
    """The path of an operator's tuning file."""
    return _file_in(cache.root(), operator)


@functools.lru_cache(256)
def _file_in(root: Path, operator: str) -> Path:
    return root / "tuning" / f"{operator}.json"


def default_choices(operator: OpDef, kind: str) -> Choices:
    """The first value of each of an operator's choices, on a kind of device."""
    return {name: values[0] for name, values in operator.implementation(kind).choices.items()}


def show_choices(choices: Choices) -> str:
    return " ".join(f"{name}={value!r}" for name, value in choices.items())


def tuning_lines(operator: str, tuned: Choices | None) -> list[str]:
    """The line of `plan.explain` that says which tuned choices are in use, if any are."""
    return [f"tuned: {show_choices(tuned)}, from {file_for(operator)}"] if tuned else []


def bucket_top(length: int) -> int:
    """Round a length up to a power of two. Lengths with the same result share a tuning."""
    return int(length) if length < 2 else 1 << int((length - 1).bit_length())


def _bucket(call: Call, outputs: Sequence[Spec]) -> str:
    """Describe a call with its lengths rounded up, so that similar calls get the same text."""

    def layout(spec: Spec) -> str:
        is_dense = spec.strides == c_strides(spec.shape, spec.dtype.itemsize)
        if spec.format not in MAYBE_CONJUGATE:
            return f":{spec.format}"
        return "" if is_dense else ":strided"

    arrays = [
        f"{name}={spec.dtype}[{','.join(str(bucket_top(n)) for n in spec.shape)}]{layout(spec)}"
        for name, spec in call.inputs.items()
    ]
    attributes = {
        name: bucket_top(value) if type(value) in (int, Symbol) else value
        for name, value in call.attributes.items()
        if not isinstance(value, float | None)
    }
    outs = [f"out{layout(spec)}" for spec in outputs if layout(spec)]
    return " ".join([*arrays, show_choices(attributes), *outs]).strip()


@functools.lru_cache(256)
def _kernel_digest(operator: OpDef, kind: str) -> str:
    """A digest of an implementation's source, so that an edit makes old tunings lapse."""
    if operator.definition:
        return str(operator.definition.digest(kind))
    folder = Path(inspect.getfile(operator.implementation(kind).tiling)).parent
    return digest_of(sorted(folder.glob("*.py")))


def digest_of(sources: Sequence[Path]) -> str:
    contents = [source.read_bytes() if source.is_file() else b"" for source in sources]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]


def key_for(operator: OpDef, call: Call, outputs: Sequence[Spec], device: Processor) -> Key:
    """The key under which a call's tuning is stored."""
    digest = _kernel_digest(operator, device.kind)
    return Key(device.label, digest, device.cores, _bucket(call, outputs))


@functools.lru_cache(64)
def _entries(path: Path, _version: tuple[int, ...]) -> Mapping[Key, Choices]:
    """The choices in a tuning file, by key. A new `_version` makes the cache read it again."""
    try:
        entries = import_whole("dynops.runtime.tuning_file").read(path)
    except Error as error:
        warnings.warn(f"dynops ignores a tuning file: {error}", RuntimeWarning, stacklevel=1)
        return {}
    return {entry.key: entry.choices for entry in entries}


def tuned_choices(
    operator: OpDef, call: Call, outputs: Sequence[Spec], device: Processor
) -> Choices | None:
    """The stored choices for a call, or None if there are none that the operator still offers."""
    if not (choices := operator.implementation(device.kind).choices):
        return None
    path = file_for(operator.name)
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    entries = _entries(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    stored = entries.get(key_for(operator, call, outputs, device), {})
    declared = {
        name: values[values.index(stored[name])]
        for name, values in choices.items()
        if name in stored and stored[name] in values
    }
    return declared if len(declared) == len(choices) else None
