"""One call on the simulator: each step's tiles in a shuffled order, held to a device's limits."""

import bdb
import inspect
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynops.compiler.places import SourceLine, describe, located, raising_place
from dynops.compiler.tiles.arguments import Namespace, with_own_sums
from dynops.compiler.tiles.machine import running_on
from dynops.compiler.tiles.views import Role, View
from dynops.core.dtypes import Array, parts
from dynops.core.errors import KernelError, show_bytes
from dynops.core.prototype import Call
from dynops.core.spec import c_strides
from dynops.kit.define.chain import Stage
from dynops.kit.define.declarations import Buffer
from dynops.kit.define.definition import Definition
from dynops.kit.define.devices import Profile
from dynops.kit.define.lowering import kernel_data
from dynops.kit.verify.simulator import Simulator
from dynops.kit.verify.watching import NEVER, Traffic, Watched, watch


class Simulation(NamedTuple):
    """The outputs of one simulated call, and what the simulator saw on the way."""

    outputs: tuple[Array, ...]
    buffer_bytes: Counter[str]  # the peak in each on-chip buffer
    by_core: list[Counter[str]]  # tiles, bytes read, bytes written and operations
    unread: dict[str, int]  # how many elements of each input no tile read
    warnings: list[str]


def simulate(
    definition: Definition, call: Call, inputs: Mapping[str, Array], device: Profile
) -> Simulation:
    """Run a call's kernels as plain Python. Raises `KernelError` if a tile breaks a rule."""
    specs = definition.named(definition.infer(call))
    outputs = {name: np.zeros(spec.shape, spec.dtype) for name, spec in specs.items()}
    by_core, peaks = [Counter[str]() for _ in range(device.cores)], Counter[str]()
    if not any(spec.size for spec in specs.values()):
        return Simulation((*outputs.values(),), peaks, by_core, {}, [])
    chain = definition.chain(call, [*specs.values()], device)
    memories = {n: watch(n, np.array(inputs[n], order="C"), "input") for n in call.inputs}
    memories |= {name: watch(name, x, "output") for name, x in outputs.items()}
    memories |= {name: watch(name, x, "table") for name, x in chain.tables.items()}
    memories |= {n: _watch_buffer(n, b, "workspace") for n, b in chain.workspace.items()}
    simulator = Simulator(device)
    for stage in chain.stages:
        title = definition.name + f": {stage.kernel.function.__name__}" * (len(chain.stages) > 1)
        _check_buffers(title, stage.tiling.local, device)
        peaks |= Counter({load.name: load.nbytes for load in device._loads(stage.tiling.local)})
        with running_on(simulator), np.errstate(all="ignore"):
            _run_stage(title, stage, call, memories, simulator.traffic, by_core)

    for name in outputs:
        _check_written(definition.name, chain.stages[-1], memories[name], simulator.traffic)
    unread = {
        name: int((memories[name].read.reshape(-1, parts(spec.dtype)) == NEVER).all(1).sum())
        for name, spec in call.inputs.items()
    }
    return Simulation((*outputs.values(),), peaks, by_core, unread, [*simulator.warnings])


def _watch_buffer(name: str, buffer: Buffer, role: Role) -> Watched:
    return watch(name, np.zeros(buffer.shape, buffer.dtype), role)


def _view(memory: Watched, shape: Sequence[int] | None = None) -> View:
    data = memory.data if shape is None else memory.data.reshape(shape)
    return View(replace(memory, data=data), 0, data.shape, c_strides(data.shape, data.itemsize))


def _run_stage(
    title: str,
    stage: Stage,
    call: Call,
    memories: Mapping[str, Watched],
    traffic: Traffic,
    by_core: list[Counter[str]],
) -> None:
    """Run every tile of one step, and count each one's work against a core in turn."""
    tiling = stage.tiling
    arrays = [
        # Each item is an array's name and its role in this step, or None for an absent input.
        own and _view(replace(memories[own[0]], role=own[1]), tiling.shapes.get(own[0]))
        for own in stage.arrays
    ]
    local = {n: _view(_watch_buffer(f"local.{n}", b, "local")) for n, b in tiling.local.items()}
    data = kernel_data(call, tiling)
    data = {name: np.float64(x) if type(x) is float else x for name, x in data.items()}
    traffic.start_step()
    for tile in _shuffled(tiling.tiles):
        traffic.start_tile(tile)
        traffic.counts = by_core[tile % len(by_core)]
        traffic.counts["tiles"] += 1
        try:
            own = with_own_sums(tile, arrays)
            stage.kernel.function(tile, Namespace("t", data), *own, Namespace("local", local))
        except bdb.BdbQuit:
            raise KeyboardInterrupt from None
        except Exception as error:
            message = f"{title}: tile {tile}: {describe(error)}"
            raise KernelError(located(message, raising_place(error))) from error


def _shuffled(tiles: int) -> list[int]:
    """The tiles in a fixed random order. Tile 0 stays first, as someone in a debugger expects."""
    return [*range(min(tiles, 1)), *random.Random(0).sample(range(1, tiles), max(tiles - 1, 0))]


def _check_buffers(title: str, local: Mapping[str, Buffer], device: Profile) -> None:
    """Refuse local buffers that are misaligned or too large. All tiles have the same ones."""
    for load in device._loads(local):
        used = 0
        for name, buffer in load.buffers.items():
            used += buffer.nbytes
            if buffer.shape and buffer.shape[-1] % device.tile_alignment:
                fault = (
                    f"misaligned tile: local.{name} is {buffer}, but on {device.name} its last "
                    f"side must be a multiple of {device.tile_alignment}."
                )
            elif used > load.capacity:
                listed = ", ".join(f"{n} {b}" for n, b in load.buffers.items())
                fault = (
                    f"local buffers over capacity: they take {show_bytes(load.nbytes)} ({listed}), "
                    f"but {device.name} has {show_bytes(load.capacity)} of {load.name}. "
                    f"local.{name} is the first that does not fit."
                )
            else:
                continue
            raise KernelError(located(f"{title}: tile 0: {fault}", buffer._place))


def _check_written(operator: str, last: Stage, output: Watched, traffic: Traffic) -> None:
    """Refuse an output that has an element which no tile wrote."""
    times = output.written.reshape(-1, parts(output.dtype)).min(1)
    if not (missed := times == NEVER).any():
        return
    first, code = int(missed.argmax()), inspect.unwrap(last.kernel.function).__code__
    message = (
        f"{operator}: output never written: no tile wrote "
        f"{output.index(first * output.dtype.itemsize)}, the first of {missed.sum()} such elements."
    )
    if first:
        message += f" Tile {traffic.tile_at(times[first - 1])} wrote the element before it."
    place = traffic.writers.get(output.name) or SourceLine(code.co_filename, code.co_firstlineno)
    raise KernelError(located(message, place))
