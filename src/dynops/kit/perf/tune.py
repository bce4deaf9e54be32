"""The search among an operator's declared choices, for one bucket of shapes."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from dynops.core.errors import Error
from dynops.core.operator import Case, Choice, Choices, OpDef
from dynops.kit.perf.timing import median_ratio, ready_to_run, take_turns
from dynops.kit.verify import calls
from dynops.kit.verify.calls import checked, random_inputs
from dynops.kit.verify.dimensions import axes_of, with_lengths
from dynops.kit.verify.edges import MAX_ELEMENTS
from dynops.kit.verify.guards import POISON
from dynops.runtime import tuning_file
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.tuned import Key, bucket_top, default_choices, file_for, key_for

SEARCH_ROUNDS = 3
SEARCH_SHARE = 0.8  # of the budget; the rest is for the final
# The best of many is partly luck, so it meets the default again in fresh rounds. A candidate that
# is no faster wins 13 of 15 less than once in 250 times.
FINAL_ROUNDS, LEAST_WINS, LEAST_SPEEDUP = 15, 13, 1.03


@dataclass
class Result:
    """What the search for one bucket found."""

    tried: int = 0
    rejected: list[tuple[Choices, str]] = field(default_factory=list)
    best: Choices | None = None  # the fastest in the search, unless that was the default
    speedup: float = 1
    is_kept: bool = False


def bucket_of(operator: OpDef, case: Case, backend: Backend = CPU) -> Key:
    """The key under which a case's tuning is stored. Cases of similar size share one."""
    return key_for(operator, *checked(operator, case), backend.processor(get_num_threads()))


class _Search:
    """A hill climb: whatever differs from the fastest choices so far in one value is tried next."""

    def __init__(self, operator: OpDef, kind: str, stored: list[Choices]) -> None:
        self.defaults = default_choices(operator, kind)
        self._offered = operator.implementation(kind).choices
        self._stored = [choices for choices in stored if choices.keys() == self.defaults.keys()]
        self.speedups: list[tuple[Choices, float]] = [(self.defaults, 1)]
        self._barred: set[tuple[str, Choice]] = set()  # values that got a candidate rejected

    def upcoming(self) -> Choices | None:
        """The next untried choices: stored ones first, then neighbours of the fastest so far."""
        tried = [choices for choices, _ in sorted(self.speedups, key=lambda pair: -pair[1])]
        changes = [(name, value) for name, values in self._offered.items() for value in values]
        near = (
            {**start, n: v} for start in tried for n, v in changes if (n, v) not in self._barred
        )
        return next((each for each in chain(self._stored, near) if each not in tried), None)

    def reject(self, choices: Choices) -> None:
        """Rule out some choices, with each of their values that no sound candidate has had."""
        sound = {item for each, speedup in self.speedups if speedup > 0 for item in each.items()}
        self._barred |= choices.items() - sound
        self.speedups.append((choices, -math.inf))


class _Gate:
    """Rejects candidates that fail or change the bits.

    A winner serves its whole bucket, so it is checked on the bucket's largest shape too.
    """

    def __init__(self, default: OpDef, case: Case, backend: Backend) -> None:
        self._run = functools.partial(calls.run_over, backend=backend)
        corner = with_lengths(case, {axis: bucket_top(n) for axis, n in axes_of(case).items()})
        limit = max(MAX_ELEMENTS, 8 * calls.elements(default, case))
        is_usable = corner != case and calls.is_within(default, corner, limit)
        cases = [case, corner] if is_usable else [case]
        self.trials = [(each, random_inputs(default, each, 0)) for each in cases]
        self._expected = [self._run(default, *trial) for trial in self.trials]

    def objection(self, candidate: OpDef) -> str:
        """Say why a candidate is rejected, or return "" if it is sound."""
        for (case, inputs), expected in zip(self.trials, self._expected, strict=True):
            try:
                # Poisoned, or memory that the last candidate filled could pass for this one's work.
                found = self._run(candidate, case, inputs, old_outputs=POISON, old_workspace=POISON)
            except Error as error:
                return f"it fails: {str(error).splitlines()[0]}"
            if not calls.same_bits(found, expected):
                return "it changes the bits"
        return ""


def tune(
    operator: OpDef,
    case: Case,
    seconds: float,
    advance: Callable[[float], None],
    backend: Backend = CPU,
) -> Result:
    """Search from the default choices, and store a winner that beats the noise.

    `advance` is told each further share of the time that is used.
    """

    def with_choices(choices: Choices) -> OpDef:
        tiling = operator.implementation(backend.kind).tiling
        return operator.retiled(backend.kind, functools.partial(tiling, **choices))

    def race(candidate: OpDef, rounds: int) -> list[list[float]]:
        """Time the default and a candidate in turns."""
        return take_turns([standard, ready_to_run(candidate, *gate.trials[0], backend)], rounds)

    before_trial = time.monotonic()
    deadline = before_trial + SEARCH_SHARE * seconds
    result, key, file = Result(), bucket_of(operator, case, backend), file_for(operator.name)
    stored: list[Choices] = [e.choices for e in tuning_file.read(file) if e.key == key]
    search = _Search(operator, backend.kind, stored)
    gate = _Gate(default := with_choices(search.defaults), case, backend)
    standard = ready_to_run(default, *gate.trials[0], backend)
    while (choices := search.upcoming()) and (not result.tried or time.monotonic() < deadline):
        if objection := gate.objection(candidate := with_choices(choices)):
            result.rejected.append((choices, objection))
            search.reject(choices)
        else:
            search.speedups.append((choices, median_ratio(*race(candidate, SEARCH_ROUNDS))))
        result.tried += 1
        advance((time.monotonic() - before_trial) / max(seconds, 1))
        before_trial = time.monotonic()

    best = max(search.speedups, key=lambda pair: pair[1])[0]
    if best is not search.defaults:
        before, after = race(with_choices(best), FINAL_ROUNDS)
        result.best, result.speedup = best, median_ratio(before, after)
        result.is_kept = beats_the_noise(before, after)
    if result.is_kept:
        speedup = round(result.speedup, 3)
        entry = tuning_file.TuningEntry(**key._asdict(), choices=dict(best), speedup=speedup)
        tuning_file.update(file, key, entry)
    elif stored:
        tuning_file.update(file, key, None)
    return result


def beats_the_noise(before: list[float], after: list[float]) -> bool:
    """Whether a candidate won enough of the final rounds, and by enough, to be kept."""
    wins = sum(new < old for old, new in zip(before, after, strict=True))
    return wins >= LEAST_WINS and median_ratio(before, after) >= LEAST_SPEEDUP
