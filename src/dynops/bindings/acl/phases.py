"""The two phases of a C call: planning it from the program's arguments, and making its job."""

import ctypes
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dynops.bindings.acl.abi import Handles, not_null, read, signed
from dynops.bindings.acl.entries import Entry
from dynops.bindings.acl.memory import Block
from dynops.bindings.acl.tensors import Tensor
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.forking import cached_property
from dynops.core.prototype import Attribute, Operand
from dynops.core.spec import Spec
from dynops.core.tables import Dependents
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.plan import Plan
from dynops.runtime.queues import GpuQueue, Work

MAX_LIST = 1 << 16


@dataclass(eq=False)
class Executor:
    """A checked and planned call, which is ready to launch.

    Calls with the same arguments share one, since no handle is reused and no tensor changes.
    """

    entry: Entry
    plan: Plan
    tensors: Mapping[str, Tensor]
    handles: frozenset[int]
    workspace_size: int
    _latest: tuple[Block | None, int, Work] | None = None  # the workspace, and the job that uses it

    @cached_property
    def blocks(self) -> list[Block]:
        return [tensor.block for tensor in self.tensors.values() if tensor.block]

    def check_alive(self) -> None:
        """Refuse the call if the memory of one of its tensors has been freed."""
        for block in self.blocks:
            if block.is_freed:
                _check_memory(self.entry, self.tensors)

    def job(self, block: Block | None, workspace: int, gpu_queue: GpuQueue | None) -> Work:
        """The work to queue with this workspace. It is kept for as long as the workspace stays."""
        if not self._latest or self._latest[:2] != (block, workspace):
            prototype, arrays = self.entry.prototype, {n: t.array for n, t in self.tensors.items()}
            inputs = [arrays.get(operand.name) for operand in prototype.inputs]
            outs = tuple(arrays[operand.name] for operand in prototype.outputs)
            scratch = block and block.bytes[workspace - block.start :][: self.workspace_size]
            work = self.plan._defer(tuple(inputs), outs, scratch, gpu_queue)[0]
            self._latest = block, workspace, work
        return self._latest[2]


PLANS, EXECUTORS = Dependents[Plan](256), Dependents[Executor](256)


def _attribute(attribute: Attribute, words: Iterator[int]) -> object:
    """Decode one attribute from the next word, or from the next two for a list."""
    word = next(words)
    if attribute.type in (int, bool):
        return attribute.type(signed(word))
    if attribute.type is float:
        return struct.unpack("d", struct.pack("Q", word))[0]
    if attribute.type not in (list[int], list[float]):
        return os.fsdecode(ctypes.string_at(word)) if word else None
    if (count := next(words)) > MAX_LIST:
        raise InvalidValueError(f"{attribute.name} has {count} items, but can have {MAX_LIST}.")
    not_null(**{attribute.name: word or not count})
    return read(word, count, "q" if attribute.type == list[int] else "d") if word else None


def _decode(entry: Entry, words: Iterator[int]) -> tuple[dict[str, int], dict[str, object]]:
    """Split the arguments into tensor handles and attributes, refusing any wrong NULL first."""
    handles, attributes = {}, {}
    for item in entry.items:
        if not isinstance(item, Operand):
            attributes[item.name] = _attribute(item, words)
        elif handle := next(words):
            handles[item.name] = handle
        elif item.required or item in entry.prototype.outputs:
            not_null(**{entry.parameters[item.name]: handle})
    return handles, attributes


def _plan(
    entry: Entry,
    specs: Mapping[str, Spec],
    attributes: Mapping[str, object],
    threads: int,
    device: str,
) -> Plan:
    """Check a call against the C entry's narrower rules, and plan it. Errors use C's names."""
    narrow, operator = entry.prototype, entry.operator
    inputs = [specs.get(operand.name) for operand in narrow.inputs]
    outs = [specs[operand.name] for operand in narrow.outputs]

    def plain(spec: Spec) -> Spec:
        return Spec(spec.shape, spec.dtype, spec.strides)

    try:
        arguments = narrow.bind(inputs, attributes)
        entry.check_dtypes({**arguments, **specs})
        narrow.check(arguments, outs)
        arguments = operator.prototype.bind(
            [spec and plain(spec) for spec in inputs], {**attributes, **entry.fixed}
        )
        return Plan(operator, arguments, [*map(plain, outs)], threads, False, device)
    except (InvalidTypeError, InvalidValueError, MissingArgumentError) as error:
        raise type(error)(entry.in_c_terms(str(error))) from None


def _prepare(
    entry: Entry, words: Sequence[int], known: Handles[Tensor], threads: int, device: str
) -> Executor:
    handles, attributes = _decode(entry, iter(words))
    tensors = {name: known.get(handle, entry.parameters[name]) for name, handle in handles.items()}
    specs = {name: tensor.spec for name, tensor in tensors.items()}
    key = entry, threads, device, *specs.items(), repr(attributes)
    plan = PLANS.find(key, _plan, entry, specs, attributes, threads, device)
    _check_memory(entry, tensors)
    # Empty inputs ask for no workspace. If they need a little, as in logdet, the plan allocates it.
    is_empty = not any(specs[o.name].size for o in entry.prototype.inputs if o.name in specs)
    workspace_size = 0 if is_empty else plan.workspace_size
    return Executor(entry, plan, tensors, frozenset(handles.values()), workspace_size)


def prepare(
    entry: Entry, words: tuple[int, ...], known: Handles[Tensor], backend: Backend
) -> Executor:
    """The executor for these arguments: a cached one that is still valid, or else a new one."""
    recipe = entry, words, known, get_num_threads(), backend.name
    if entry.takes_pointers:  # the same words can then mean another call
        return _prepare(*recipe)
    executor = EXECUTORS.find(recipe, _prepare, *recipe)
    if not known.live.keys() >= executor.handles:
        return _prepare(*recipe)  # which says what is wrong
    executor.check_alive()
    return executor


def _check_memory(entry: Entry, tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        tensor.check_memory(entry.parameters[name])
