"""Finding where a recording has lost audio, and warning of it."""

from pathlib import Path
from typing import NamedTuple

from dynops.core.errors import show_count, warn

LEAST_GAP = 0.015  # seconds: more than a timestamp's rounding, and less than a usual packet
RESTART = 1.0  # seconds by which timestamps fall where one stream follows another


class Gap(NamedTuple):
    """A stretch of time for which a stream has no audio."""

    place: float  # in seconds of the audio that is there
    lead: float  # how far the timestamps were ahead of that audio, just before the gap
    seconds: float


class Timeline:
    """The gaps in a stream, which are where its timestamps run ahead of its samples for good.

    Timestamps that fall back again were only jitter.
    """

    def __init__(self) -> None:
        self.gaps: list[Gap] = []
        self.seconds = 0.0  # the length of the audio so far
        self._lead: float | None = None
        self._settled = 0  # how many of the gaps came before the last restart

    def add(self, timestamp: float | None, seconds: float) -> None:
        """Note the next packet or frame: its timestamp, if it has one, and its length."""
        if timestamp is not None:
            lead = timestamp - self.seconds
            before = lead if self._lead is None else self._lead
            if lead - before > LEAST_GAP:
                self.gaps.append(Gap(self.seconds, before, lead - before))
            elif before - lead > RESTART:
                self._settled = len(self.gaps)
            while len(self.gaps) > self._settled and lead - self.gaps[-1].lead <= LEAST_GAP:
                self.gaps.pop()
            self._lead = lead
        self.seconds += seconds

    @property
    def missing(self) -> float:
        """The seconds in all the gaps."""
        return sum(gap.seconds for gap in self.gaps)


def warn_of_gaps(path: Path, timeline: Timeline, start: float) -> None:
    """Warn of lost audio, naming the first gap. The stream begins `start` seconds into the file."""
    first, *rest = timeline.gaps
    place = start + first.place
    more = f", and in {show_count(len(rest), 'later gap')}" if rest else ""
    warn(
        f"{path} is damaged or was paused: it has no audio from {place:.2f} s to "
        f"{place + first.seconds:.2f} s{more}. Left out: {timeline.missing:.2f} s, "
        "so what follows comes early."
    )


def warn_of_truncation(path: Path, seconds: float) -> None:
    warn(
        f"{path} is shorter than its header says; it may be truncated or damaged. "
        f"Using the {seconds:.2f} s that are there."
    )
