"""Shapes where kernels go wrong: at the ends of a range, and on both sides of a tile's edge."""

import bisect
import contextlib
import itertools
import random
from dataclasses import dataclass

from dynops.core.device import host_device
from dynops.core.errors import KernelError
from dynops.core.operator import Case, OpDef
from dynops.kit.define.devices import Profile
from dynops.kit.verify.calls import checked, is_within
from dynops.kit.verify.dimensions import Dimension, dimensions, resized
from dynops.runtime.cuda.launch import GpuProperties
from dynops.runtime.tuned import default_choices

VECTOR_EDGES = (16, 64)  # lengths at which a loop over vectors is likely to change its path
MAX_ELEMENTS, MAX_FLOPS, MAX_LENGTH = 1 << 20, 1 << 31, 1 << 18
MAX_SIMULATED_ELEMENTS, MAX_SIMULATED_TILES = 1 << 16, 40
EDGES_BY_DIMENSION = 3  # how many changes of the tiling are tried along one dimension
MIXED_BY_SEED = 4  # for each seed case, how many cases have every dimension at some edge
SAMPLED_BY_SEED = 10  # how many cases with one edge are kept; the first seed case keeps all


def _is_constant(datum: object) -> bool:
    """Whether a tiling's datum is compiled into the kernel, as the name of a strategy is."""
    return isinstance(datum, bool | str)


@dataclass
class EdgeFinder:
    """Finds the lengths at which an operator's tiling changes, and makes cases around them."""

    operator: OpDef
    device: Profile
    is_slow: bool  # whether cases run in the simulator, or in Triton's interpreter
    gpu: GpuProperties | None

    def is_affordable(self, case: Case) -> bool:
        """Whether the operator takes the case, and it is small enough to verify."""
        most = MAX_SIMULATED_ELEMENTS if self.is_slow else MAX_ELEMENTS
        if not is_within(self.operator, case, most, MAX_FLOPS):
            return False
        if domain := self.operator.domain:
            return domain.is_affordable(checked(self.operator, case)[0])
        if self.is_slow and (definition := self.operator.definition):
            with contextlib.suppress(KernelError):
                stages = definition.chain(*checked(self.operator, case), self.device).stages
                return all(stage.tiling.tiles <= MAX_SIMULATED_TILES for stage in stages)
        return True

    def cut(self, case: Case) -> tuple[object, list[int]]:
        """Describe how a case is cut into tiles, or give None if it is too large or empty.

        The first result changes at a tile's edge. The second lists the sides of the local buffers,
        which are the edges of the kernel's inner loops.
        """
        if not self.is_affordable(case):
            return None, []
        call, outputs = checked(self.operator, case)
        if not all(spec.size for spec in outputs):
            return None, []
        if not (definition := self.operator.definition) and self.gpu:
            tile = self.operator.implementation(self.gpu.kind).tiling
            cut = tile(call, outputs, self.gpu, **default_choices(self.operator, self.gpu.kind))
            return (cut.why, [getattr(step, "programs", 0) for step in cut.steps]), []
        if not definition:
            tiling = self.operator.implementations["cpu"].tiling(call, outputs, host_device(1))
            return (tiling.strategy, [step.tiles for step in tiling.steps]), []
        try:
            stages = definition.chain(call, outputs, self.device).stages
        except KernelError:  # a case that is worth running
            return "fails", []
        buffers = [buffer for stage in stages for buffer in stage.tiling.local.values()]
        cuts = [
            (s.kernel, s.tiling.tiles, *filter(_is_constant, s.tiling.data.values()))
            for s in stages
        ]
        return cuts, [side for buffer in buffers for side in buffer.shape]

    def lengths(self, case: Case, dimension: Dimension) -> list[int]:
        """The lengths to try for a dimension: its ends, and both sides of tile and vector edges."""

        def cut(length: int) -> tuple[object, list[int]]:
            return self.cut(resized(case, {dimension: length}))

        powers = {dimension.clip(1 << power) for power in range(MAX_LENGTH.bit_length())}
        cuts = {n: found for n in sorted(powers) if (found := cut(n))[0] is not None}

        def last_alike(low: int, high: int) -> int:
            # The key is False while the cut is that of `low`, so this counts such lengths.
            changes = bisect.bisect(
                range(low, high), False, key=lambda n: cut(n)[0] != cuts[low][0]
            )
            return low + changes - 1

        spans = ((a, b) for a, b in itertools.pairwise(cuts) if cuts[a][0] != cuts[b][0])
        edges = [last_alike(*span) for span in spans][:EDGES_BY_DIMENSION]
        longest = max(cuts, default=dimension.length(case))
        edges += {*VECTOR_EDGES, *(cuts[longest][1] if cuts else ())}
        around = {edge + offset for edge in edges for offset in (-1, 0, 1)}
        # The length just short of the longest is left out where cases run slowly.
        ends = {dimension.least, dimension.least + 1, longest - (not self.is_slow), longest}
        return sorted({dimension.clip(n) for n in around | ends if 0 <= n <= longest})

    def around(self, case: Case, rng: random.Random, *, thorough: bool) -> list[Case]:
        """Make cases with one dimension at an edge, and some with all of them at edges."""
        options = {each: self.lengths(case, each) for each in dimensions(self.operator, case)}
        single = [resized(case, {each: n}) for each, lengths in options.items() for n in lengths]
        if not thorough:
            single = rng.sample(single, min(len(single), SAMPLED_BY_SEED))
        mixed = (
            resized(case, {each: rng.choice(lengths) for each, lengths in options.items()})
            for _ in range(16 * MIXED_BY_SEED)
        )
        count = MIXED_BY_SEED * (1 + 3 * thorough)
        return [
            *filter(self.is_affordable, single),
            *itertools.islice(filter(self.is_affordable, mixed), count),
        ]
