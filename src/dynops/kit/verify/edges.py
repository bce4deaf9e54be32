"""Shapes where kernels go wrong: at the ends of a range, and on both sides of a tile's edge."""

import bisect
import contextlib
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from dynops.core.device import host_device
from dynops.core.errors import KernelError
from dynops.core.forking import cached_property
from dynops.core.operator import Case, OpDef
from dynops.kit.define.devices import Profile
from dynops.kit.verify.attributes import near
from dynops.kit.verify.calls import call_of, checked, is_within
from dynops.kit.verify.dimensions import Dimension
from dynops.kit.verify.literals import literals
from dynops.kit.verify.relations import Relations
from dynops.runtime.cuda.launch import GpuProperties
from dynops.runtime.tuned import default_choices

VECTOR_EDGES = (16, 64)  # lengths at which a loop over vectors is likely to change its path
MAX_ELEMENTS, MAX_FLOPS, MAX_LENGTH = 1 << 20, 1 << 31, 1 << 18
MAX_SIMULATED_ELEMENTS, MAX_SIMULATED_TILES = 1 << 16, 40
EDGES_BY_DIMENSION = 3  # how many changes of the tiling are tried along one dimension
LEAST_SIDE, MOST_LITERALS = 4, 6  # of the integers in an author's code that may be a tile's side
SEVERAL, RAGGED = 4, 3  # whole tiles along an axis, and the elements that follow them


class Cut(NamedTuple):
    """How a case is cut into tiles."""

    constants: object  # the strategy, or the kernels with what is compiled into them
    tiles: list[int]  # in each step
    sides: list[int]  # of the local buffers, which are the edges of the kernel's inner loops

    def is_like(self, other: "Cut") -> bool:
        """Whether two cases have the same kernels and numbers of tiles."""
        return (self.constants, self.tiles) == (other.constants, other.tiles)


class Landmarks(NamedTuple):
    """The lengths of a dimension at which something changes, and the longest that is affordable."""

    edges: list[int]
    longest: int

    @property
    def several(self) -> int:
        """A length that takes several of the largest tiles, and a ragged one."""
        side = max(n for n in (1, *self.edges) if n < max(self.longest - 1, 2))
        return min(SEVERAL * side + RAGGED, self.longest)


@dataclass
class EdgeFinder:
    """Finds the lengths at which an operator's tiling changes."""

    operator: OpDef
    device: Profile
    is_slow: bool  # whether cases run in the simulator, or in Triton's interpreter
    gpu: GpuProperties | None

    @cached_property
    def relations(self) -> Relations:
        return Relations(self.operator)

    @cached_property
    def numbers(self) -> list[int | float]:
        """The numbers in an author's kernels and tiling."""
        definition = self.operator.definition
        functions = [*map(definition.function, ("kernel", "tiling"))] if definition else []
        return [each for each in literals(functions) if not isinstance(each, str)]

    def is_affordable(self, case: Case, allowance: int = 1) -> bool:
        """Whether the operator takes the case, and it is small enough to verify."""
        most = MAX_SIMULATED_ELEMENTS if self.is_slow else MAX_ELEMENTS
        if not is_within(self.operator, case, allowance * most, allowance * MAX_FLOPS):
            return False
        if domain := self.operator.domain:
            return domain.is_affordable(call_of(self.operator, case))
        if self.is_slow and self.operator.definition:
            return max(self.cut(case).tiles, default=0) <= allowance * MAX_SIMULATED_TILES
        return True

    def cut(self, case: Case) -> Cut:
        """Tile a case, without compiling or running it."""
        call, outputs = checked(self.operator, case)
        if not all(spec.size for spec in outputs):
            return Cut(None, [], [])
        if not (definition := self.operator.definition) and self.gpu:
            tile = self.operator.implementation(self.gpu.kind).tiling
            cut = tile(call, outputs, self.gpu, **default_choices(self.operator, self.gpu.kind))
            return Cut(cut.why, [getattr(step, "programs", 0) for step in cut.steps], [])
        if not definition:
            tiling = self.operator.implementations["cpu"].tiling(call, outputs, host_device(1))
            return Cut(tiling.strategy, [step.tiles for step in tiling.steps], [])
        with contextlib.suppress(KernelError):
            stages = definition.chain(call, outputs, self.device).stages
            data = [[*stage.tiling.data.values()] for stage in stages]
            constants = [
                (stage.kernel, *(x for x in own if isinstance(x, bool | str)))
                for stage, own in zip(stages, data, strict=True)
            ]
            sides = [n for s in stages for buffer in s.tiling.local.values() for n in buffer.shape]
            sides += [x for own in data for x in own if type(x) is int]
            return Cut(constants, [stage.tiling.tiles for stage in stages], sides)
        return Cut("fails", [], [])  # a case that is worth running

    def landmarks(self, case: Case, dimension: Dimension) -> Landmarks:
        """Tile a case with a dimension at each power of 2, and bisect where the tiling changes."""

        def cut(length: int) -> Cut:
            moved = self.relations.moved(case, dimension, length)
            return self.cut(moved) if moved and self.is_affordable(moved) else Cut(None, [], [])

        powers = {dimension.clip(1 << power) for power in range(MAX_LENGTH.bit_length())}
        cuts = {n: found for n in sorted(powers) if (found := cut(n)).constants is not None}

        def last_alike(low: int, high: int) -> int:
            """The greatest length below `high` that is cut as `low` is."""
            first, lengths = cuts[low], range(low, high)
            return low - 1 + bisect.bisect(lengths, False, key=lambda n: not cut(n).is_like(first))

        spans = [(a, b) for a, b in itertools.pairwise(cuts) if not cuts[a].is_like(cuts[b])]
        strategies = [(a, b) for a, b in spans if cuts[a].constants != cuts[b].constants]
        searched = {*spans[:EDGES_BY_DIMENSION], *strategies[:EDGES_BY_DIMENSION]}
        edges = [last_alike(*span) for span in searched]
        longest = max(cuts, default=dimension.length(case))
        written = [n for n in self.numbers if type(n) is int and LEAST_SIDE <= n < longest]
        edges += [*VECTOR_EDGES, *written[:MOST_LITERALS], *(cuts[longest].sides if cuts else ())]
        return Landmarks(sorted({int(n) for n in edges if 0 < n <= longest}), longest)

    def lengths(self, dimension: Dimension, marks: Landmarks) -> list[int]:
        """The lengths to try for a dimension: its ends, and both sides of each edge."""
        ends = [dimension.least, dimension.least + 1, marks.longest]
        ends += [] if self.is_slow else [marks.longest - 1]
        tried = *near(marks.edges), *ends, marks.several
        return sorted({dimension.clip(n) for n in tried if 0 <= n <= marks.longest})
