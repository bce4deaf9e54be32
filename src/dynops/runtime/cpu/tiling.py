"""`CpuTiling`: how one call is cut into tiles and which buffers it needs. Plain data, no code.

A tile is a unit of work: the least that a thread takes at a time. The workspace holds the shared
regions, and then a scratch for each thread, with the regions that are that thread's own.
"""

import math
from dataclasses import dataclass, field

from dynops.compiler import Packed, pack_record
from dynops.compiler.pointers import RecordClass, offset_fields
from dynops.core.forking import cached_property
from dynops.core.spec import ALIGNMENT
from dynops.core.target import CHECKS_BOUNDS
from dynops.core.workspace import Layout, Region

# Each thread adds to the caller's time, so the best count grows as the root of the work.
JOINING_NANOSECONDS = 2000
NANOSECONDS_PER_THREAD = 30_000  # this much work is always worth one more thread


def threads_worth(nanoseconds: float) -> int:
    """How many threads should share work that would take this long on one."""
    by_root = (nanoseconds / JOINING_NANOSECONDS) ** 0.5
    return math.floor(max(1, by_root, nanoseconds / NANOSECONDS_PER_THREAD))


def host_layout(*regions: Region) -> Layout:
    """The layout of a workspace in the host's memory."""
    return Layout([*regions], ALIGNMENT, red_zone=ALIGNMENT * CHECKS_BOUNDS)


@dataclass(frozen=True)
class Step:
    """One kernel, run over independent tiles. A step ends before the next one starts."""

    name: str
    tile: str  # what one tile is, in words
    tiles: int
    tile_nanoseconds: float  # a rough estimate; it affects scheduling, never the arithmetic
    max_threads: int = 1
    stages: tuple[str, ...] = ()  # what happens to a tile, in words
    ordered: bool = False  # whether tiles start in order, so that one may wait for earlier ones

    @property
    def threads(self) -> int:
        """How many threads run the step: as many as its work is worth, within its limits."""
        worth = threads_worth(self.tiles * self.tile_nanoseconds)
        return max(1, min(self.max_threads, self.tiles, worth))


@dataclass(frozen=True)
class CpuTiling:
    """A call's steps and workspace regions. Operators extend it with what their kernels need."""

    strategy: str
    why: str  # the reason for the strategy, as `plan.explain` shows it
    steps: tuple[Step, ...]
    regions: tuple[Region, ...]
    is_watched: bool = field(default=False, kw_only=True)  # run by another thread; see steps.py

    @property
    def threads(self) -> int:
        return max((step.threads for step in self.steps), default=1)

    @cached_property
    def workspace(self) -> Layout:
        return host_layout(*self.regions)

    @property
    def workspace_size(self) -> int:
        return self.workspace.size(self.threads)

    def offset(self, name: str) -> int:
        """Where a region starts: in the workspace if it is shared, else in a thread's scratch."""
        return self.workspace.offset(name)

    def pack(self, record: RecordClass, /, **values: object) -> Packed:
        """Fill a kernel's record. A field of type `Offset` finds the region of its own name."""
        names, offset = offset_fields(record), self.workspace.offset
        found = {name: offset(name.replace("_", " ")) for name in names if name not in values}
        return pack_record(record, **found, **values)
