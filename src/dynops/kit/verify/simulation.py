"""One call on the simulator: every tile in a shuffled order, held to a device's limits."""

import bdb
import inspect
import random
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.places import Place, calling_place, describe, located, raising_place
from dynops.compiler.tiles.arguments import Namespace
from dynops.compiler.tiles.machine import running_on
from dynops.compiler.tiles.views import View
from dynops.core.device import host_device
from dynops.core.dtypes import Array
from dynops.core.errors import KernelError, show_bytes
from dynops.core.prototype import Call
from dynops.kit.define.declarations import Tiling
from dynops.kit.define.definition import Definition
from dynops.kit.define.devices import Profile
from dynops.kit.define.lowering import kernel_data
from dynops.kit.verify.simulator import NOBODY, Simulator, parts, watch


class Simulation(NamedTuple):
    outputs: tuple[Array, ...]
    buffer_bytes: int
    by_core: list[Counter[str]]  # tiles, bytes read, bytes written and operations
    unread: dict[str, int]  # how many elements of each input no tile read


class _Run(Simulator):
    """Remembers a line that writes each output, to point at if some of it is missed."""

    def __init__(self, device: Profile) -> None:
        super().__init__(device, host_device().lanes(4))
        self.writers: dict[str, Place | None] = {}

    def _write(self, view: View, result: object) -> None:
        if view.memory.role == "output" and view.memory.name not in self.writers:
            self.writers[view.memory.name] = calling_place()
        super()._write(view, result)


def simulate(
    definition: Definition, call: Call, inputs: Mapping[str, Array], device: Profile
) -> Simulation:
    specs = definition.infer(call)
    outputs = tuple(np.zeros(spec.shape, spec.dtype) for spec in specs)
    by_core = [Counter[str]() for _ in range(device.cores)]
    if not any(spec.size for spec in specs):
        return Simulation(outputs, 0, by_core, {})
    tiling = definition.tiling(call, specs, device)
    _check_buffers(definition.name, tiling, device)

    arrays = {name: np.array(inputs[name], order="C") for name in call.inputs}
    arrays |= dict(zip(definition.named(specs), outputs, strict=True))
    views = {
        name: watch(
            name,
            array.reshape(tiling.shapes.get(name, array.shape)),
            "input" if name in call.inputs else "output",
        )
        for name, array in arrays.items()
    }
    operands = [
        views.get(o.name) for o in (*definition.prototype.inputs, *definition.prototype.outputs)
    ]
    local = {
        n: watch(f"local.{n}", np.zeros(b.shape, b.dtype), "local") for n, b in tiling.local.items()
    }
    data = {
        n: np.float64(v) if type(v) is float else v for n, v in kernel_data(call, tiling).items()
    }

    run = _Run(device)
    with running_on(run), np.errstate(all="ignore"):
        for run.tile in _shuffled(tiling.tiles):
            run.counts = by_core[run.tile % device.cores]
            run.counts["tiles"] += 1
            _run_tile(
                definition, run.tile, Namespace("t", data), *operands, Namespace("local", local)
            )

    for name in definition.named(specs):
        _check_written(definition, views[name], run.writers.get(name))
    unread = {name: int((parts(views[name])[1] == NOBODY).sum()) for name in call.inputs}
    return Simulation(outputs, sum(b.nbytes for b in tiling.local.values()), by_core, unread)


def _shuffled(tiles: int) -> list[int]:
    """Tile 0 stays first, as someone in a debugger expects."""
    return [*range(min(tiles, 1)), *random.Random(0).sample(range(1, tiles), max(tiles - 1, 0))]


def _run_tile(definition: Definition, tile: int, *arguments: Any) -> None:
    try:
        definition.kernel.function(tile, *arguments)
    except bdb.BdbQuit:
        raise KeyboardInterrupt from None
    except Exception as error:
        message = f"{definition.name}: tile {tile}: {describe(error)}"
        raise KernelError(located(message, raising_place(error))) from error


def _check_buffers(operator: str, tiling: Tiling, device: Profile) -> None:
    """All tiles have the same buffers, so the first is named."""
    used, total = 0, sum(buffer.nbytes for buffer in tiling.local.values())
    for name, buffer in tiling.local.items():
        used += buffer.nbytes
        if buffer.shape and buffer.shape[-1] % device.tile_alignment:
            fault = (
                f"misaligned tile: local.{name} is {buffer}, but on {device.name} its last side "
                f"must be a multiple of {device.tile_alignment}."
            )
        elif used > device.local_buffer_bytes:
            listed = ", ".join(f"{n} {b}" for n, b in tiling.local.items())
            fault = (
                f"local buffers over capacity: they take {show_bytes(total)} ({listed}), but "
                f"{device.name} has {show_bytes(device.local_buffer_bytes)}. local.{name} is the "
                "first that does not fit."
            )
        else:
            continue
        raise KernelError(located(f"{operator}: tile 0: {fault}", buffer._place))


def _check_written(definition: Definition, output: View, writer: Place | None) -> None:
    marks, name = parts(output)[1], output.memory.name
    if not (missed := marks == NOBODY).any():
        return
    first = int(missed.argmax())
    index = ", ".join(map(str, np.unravel_index(first, marks.shape)))
    neighbour = f" Tile {marks.flat[first - 1]} wrote the element before it." if first else ""
    function = inspect.unwrap(definition.kernel.function)
    raise KernelError(
        located(
            f"{definition.name}: output never written: no tile wrote {name}[{index}], the first of "
            f"{missed.sum()} such elements.{neighbour}",
            writer or Place(function.__code__.co_filename, function.__code__.co_firstlineno),
        )
    )
