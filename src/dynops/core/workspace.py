"""The layout of a workspace: named regions, one after another, on any device."""

from dataclasses import dataclass, field

from dynops.core.errors import show_bytes
from dynops.core.spec import ALIGNMENT, ceil_div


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

    def add(self, region: Region) -> int:
        """Append a region, unless there is one of its name already, and return its offset."""
        if all(each.name != region.name for each in self.regions):
            self.regions.append(region)
        return self.offset(region.name)

    def offset(self, name: str) -> int:
        """Where a region starts: in the workspace if it is shared, else in a thread's scratch."""
        index = [region.name for region in self.regions].index(name)
        return self._room(self.regions[:index], self.regions[index].per_thread)

    @property
    def shared_bytes(self) -> int:
        """The size of all the shared regions, which is also where the first scratch starts."""
        return self._room(self.regions, per_thread=False)

    @property
    def scratch_bytes(self) -> int:
        """The size of one thread's scratch."""
        return self._room(self.regions, per_thread=True)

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

    def _room(self, regions: list[Region], per_thread: bool) -> int:
        """The padded size of some regions. Only the shared ones count, or only the others."""
        sizes = (region.nbytes for region in regions if region.per_thread == per_thread)
        return sum(ceil_div(n, self.alignment) * self.alignment + self.red_zone for n in sizes)
