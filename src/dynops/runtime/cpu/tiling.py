"""`CpuTiling`: how one call is cut into tiles and which buffers it needs. Plain data, no code."""

import math
from dataclasses import dataclass, field

from dynops.core.spec import ALIGNMENT, aligned
from dynops.core.target import CHECKS_BOUNDS

RED_ZONE = ALIGNMENT * CHECKS_BOUNDS  # after each region, so that an overrun is not in the next

# Each thread adds to the caller's time, so the best count grows as the root of the work.
JOINING_NANOSECONDS = 2000
NANOSECONDS_PER_THREAD = 30_000  # this much is always worth one more


def threads_worth(nanoseconds: float) -> int:
    by_root = (nanoseconds / JOINING_NANOSECONDS) ** 0.5
    return math.floor(max(1, by_root, nanoseconds / NANOSECONDS_PER_THREAD))


@dataclass(frozen=True)
class Region:
    """A named part of the workspace: shared by all threads, or repeated for each."""

    name: str
    nbytes: int
    per_thread: bool = False

    @property
    def room(self) -> int:
        return aligned(self.nbytes) + RED_ZONE


@dataclass(frozen=True)
class Step:
    """One kernel, run over independent tiles. A step ends before the next one starts."""

    name: str
    tile: str  # what one tile is, in words
    tiles: int
    tile_nanoseconds: float  # a rough estimate; it sizes slices and teams, never the arithmetic
    max_threads: int = 1
    stages: tuple[str, ...] = ()  # what happens to a tile, in words
    ordered: bool = False  # tiles then start one by one, and may wait for earlier ones

    @property
    def threads(self) -> int:
        """As many threads as the work is worth."""
        worth = threads_worth(self.tiles * self.tile_nanoseconds)
        return max(1, min(self.max_threads, self.tiles, worth))


@dataclass(frozen=True)
class CpuTiling:
    """Operators extend this with whatever their kernels need to know."""

    strategy: str
    why: str
    steps: tuple[Step, ...]
    regions: tuple[Region, ...]
    is_watched: bool = field(default=False, kw_only=True)  # see steps.py

    @property
    def threads(self) -> int:
        return max((step.threads for step in self.steps), default=1)

    @property
    def shared_bytes(self) -> int:
        return sum(r.room for r in self.regions if not r.per_thread)

    @property
    def scratch_bytes(self) -> int:
        """The size of one thread's scratch. The scratches follow the shared regions."""
        return sum(r.room for r in self.regions if r.per_thread)

    @property
    def workspace_size(self) -> int:
        """Includes the slack that lets a buffer at any address be aligned."""
        used = self.shared_bytes + self.threads * self.scratch_bytes
        return used and used + ALIGNMENT - 1

    def offset(self, name: str) -> int:
        """Where a region starts: in the workspace if shared, else in a thread's scratch."""
        index = [region.name for region in self.regions].index(name)
        per_thread = self.regions[index].per_thread
        return sum(r.room for r in self.regions[:index] if r.per_thread == per_thread)
