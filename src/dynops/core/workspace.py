"""The layout of a workspace: named regions, one after another, on any device."""

from dataclasses import dataclass, field

from dynops.core.errors import show_bytes
from dynops.core.spec import ALIGNMENT, round_up


@dataclass(frozen=True)
class Region:
    """A named part of the workspace: shared by all threads, or repeated for each."""

    name: str
    nbytes: int
    per_thread: bool = False


@dataclass
class Layout:
    """Where each region lies. The shared ones come first, then a scratch for each thread."""

    regions: list[Region] = field(default_factory=list)
    alignment: int = ALIGNMENT  # in bytes, for the start of each region
    red_zone: int = 0  # unused bytes after each region, so that an overrun misses the next
    shared_bytes: int = field(default=0, init=False)  # also where the first scratch starts
    scratch_bytes: int = field(default=0, init=False)  # of one thread
    _offsets: dict[str, int] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        given, self.regions = self.regions, []
        for region in given:
            self.add(region)

    def add(self, region: Region) -> int:
        """Append a region, unless there is one of its name already, and return its offset."""
        if region.name not in self._offsets:
            self.regions.append(region)
            room = round_up(region.nbytes, self.alignment) + self.red_zone
            if region.per_thread:
                self._offsets[region.name] = self.scratch_bytes
                self.scratch_bytes += room
            else:
                self._offsets[region.name] = self.shared_bytes
                self.shared_bytes += room
        return self._offsets[region.name]

    def offset(self, name: str) -> int:
        """Where a region starts: in the workspace if it is shared, else in a thread's scratch."""
        return self._offsets[name]

    def size(self, threads: int = 1) -> int:
        """The whole workspace, with the slack that lets a buffer at any address be aligned."""
        used = self.shared_bytes + threads * self.scratch_bytes
        return used and used + self.alignment - 1

    def lines(self) -> list[str]:
        """A line for each region, as `plan.explain` shows it."""
        width, lines = max((len(region.name) for region in self.regions), default=0), []
        for region in self.regions:
            where = f"shared, at {self.offset(region.name)}"
            if region.per_thread:
                offset = self.shared_bytes + self.offset(region.name)
                where = f"per thread, at {offset} + {self.scratch_bytes} * thread"
            lines.append(f"  {region.name:{width}}  {show_bytes(region.nbytes):>10}  {where}")
        return lines
