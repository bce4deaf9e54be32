"""`Chain`: an author's tilings, checked, with each kernel's parameters matched to arrays."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dynops.compiler.tiles import reductions
from dynops.compiler.tiles.arguments import Namespace
from dynops.compiler.tiles.kernel import TileKernel, kernel
from dynops.compiler.tiles.moves import block, count
from dynops.compiler.tiles.views import Role, View
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, KernelError
from dynops.core.prototype import Prototype
from dynops.core.spec import Spec
from dynops.kit.define.declarations import Buffer, Tiling

SUMMED_ELEMENTS = 1024  # in a tile of `add_parts`


class Stage(NamedTuple):
    """One step of a call: a kernel, its tiling, and the arrays that it is passed."""

    kernel: TileKernel
    tiling: Tiling
    arrays: Sequence[tuple[str, Role] | None]  # what the kernel gets; None for an absent input


class Chain(NamedTuple):
    """All the steps of a call, and the workspace buffers and tables that they share."""

    stages: list[Stage]
    workspace: dict[str, Buffer]
    tables: dict[str, Array]


def sides_within(shape: Sequence[int], elements: int) -> tuple[int, ...]:
    """The sides of a tile of at most so many elements, with rows as long as possible."""
    sides = list[int]()
    for length in reversed(shape):
        sides.insert(0, max(1, min(length, elements)))
        elements //= sides[0]
    return tuple(sides)


@kernel
def add_parts(tile: int, t: Namespace, parts: View, total: View, local: Namespace) -> None:
    """Sum one tile of the partial sums that an earlier step's tiles have left."""
    own = block(tile, total.shape, t.sides)
    reductions.sum(parts[:, *own], axis=0, out=total[*own, ...], method="pairwise")


def parameters_of(
    prototype: Prototype, kernel: TileKernel, others: Sequence[str] | None
) -> list[str]:
    """The names of the arrays that a kernel takes: those it names, or else all operands in order.

    `others` are the names of the workspace buffers and tables, if those are known yet.
    """
    operands = [each.name for each in (*prototype.inputs, *prototype.outputs)]
    signature, known = inspect.signature(kernel.function), [*operands, *(others or ())]
    plain = signature.parameters.values()
    names = [p.name for p in plain if p.default is p.empty and p.kind is not p.VAR_KEYWORD][2:-1]
    if names and {*names} <= {*known}:
        return names
    try:
        bound = signature.bind("tile", "t", *operands, "local").arguments
        if all(own == given or own not in known for own, given in bound.items()):
            return operands
    except TypeError:
        pass
    if names and others is None:
        return names
    raise InvalidTypeError(
        f"{prototype.name}: the kernel {kernel.function.__name__} must take "
        f"({', '.join(['tile', 't', *known, 'local'])}), or some of those arrays by their names."
    )


def chain_of(
    prototype: Prototype, declared: object, specs: Mapping[str, Spec], default: TileKernel | None
) -> Chain:
    """Check what an author's tiling function returned, and make a chain of it.

    `specs` has the outputs, and the inputs that are present.
    """
    items = declared if isinstance(declared, list | tuple) else [declared]
    tilings = [item for item in items if isinstance(item, Tiling)]
    if not 0 < len(tilings) == len(items):
        raise KernelError(
            f"{prototype.name}: tiling must return a tl.Tiling or a list of them, not {declared!r}."
        )
    roles: dict[str, Role] = {each.name: "input" for each in prototype.inputs}
    roles |= {each.name: "output" for each in prototype.outputs}
    chain, operands = Chain([], {}, {}), len(roles)

    def array_for(name: str, tiling: Tiling) -> tuple[str, Role] | None:
        if name in tiling.sums:
            return _parts_of(name), "sums"
        return None if roles[name] == "input" and name not in specs else (name, roles[name])

    for tiling in tilings:
        if fault := _fault(tiling, specs, roles) or _declare(tiling, chain, roles):
            raise KernelError(f"{prototype.name}: the tiling {fault}.")
        if not (own := tiling.kernel or default):
            raise KernelError(f"{prototype.name}: give each tl.Tiling, or the Operator, a kernel=.")
        names = parameters_of(prototype, own, [*roles][operands:])
        arrays = [array_for(name, tiling) for name in names]
        if untaken := [name for name in tiling.sums if (_parts_of(name), "sums") not in arrays]:
            raise KernelError(f"{prototype.name}: the kernel must take {untaken[0]} to sum it.")
        chain.stages.append(Stage(own, tiling, arrays))
        for name in tiling.sums:
            _add_sum(chain, tiling, name, tiling.shapes.get(name, specs[name].shape))
    return chain


def _parts_of(output: str) -> str:
    return f"parts of {output}"


def _add_sum(chain: Chain, tiling: Tiling, name: str, shape: tuple[int, ...]) -> None:
    """Add a buffer for each tile's partial sum of an output, and a step that adds those up."""
    chain.workspace[_parts_of(name)] = Buffer((tiling.tiles, *shape), tiling.sums[name])
    sides = sides_within(shape, SUMMED_ELEMENTS)
    adding = Tiling(count(shape, sides), data={"sides": sides}, shapes={name: shape})
    arrays: list[tuple[str, Role]] = [(_parts_of(name), "workspace"), (name, "output")]
    chain.stages.append(Stage(add_parts, adding, arrays))


def _fault(tiling: Tiling, specs: Mapping[str, Spec], roles: Mapping[str, Role]) -> str:
    """Say what is wrong with a tiling's `shapes` or `sums`, or return ""."""
    for name, shape in tiling.shapes.items():
        if roles.get(name) not in ("input", "output"):
            return f"reshapes {name!r}, which is no operand"
        if name in specs and math.prod(shape) != specs[name].size:
            return f"gives {name} the shape {shape}, but it has {specs[name].size} elements"
    for name in tiling.sums:
        if roles.get(name) != "output":
            return f"sums {name!r}, which is no output"
    return ""


def _declare(tiling: Tiling, chain: Chain, roles: dict[str, Role]) -> str:
    """Add a tiling's workspace buffers and tables to the chain. Returns what is wrong, or ""."""
    arrays: list[tuple[str, Buffer | Array]] = [*tiling.workspace.items(), *tiling.tables.items()]
    for name, array in arrays:
        if name in roles:
            return (
                f"declares {name!r}, but that name is taken. Later steps need not declare it again"
            )
        if isinstance(array, Buffer):
            chain.workspace[name], roles[name] = array, "workspace"
        else:
            chain.tables[name], roles[name] = array, "table"
    return ""
