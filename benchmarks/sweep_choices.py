"""The cost model's choices against every way to compute the sweep's products.

Run `python -m benchmarks.sweep_choices [--seed N] [--calls N]`. Set `DYNOPS_VECTOR_BITS` to check
narrower vectors than the machine's.
"""

from functools import partial

from benchmarks.figures import state
from benchmarks.matmul_ways import Candidate, candidates
from benchmarks.sweep import LISTED, arguments_parser
from benchmarks.sweep_calls import Case, cases
from benchmarks.timing import Contender, burst, race, sprint
from dynops.core.device import host_device

ALLOWANCE = 1.15
HOPELESS = 2  # a way that is so many times slower than the best, at its first calls, is not raced


def time_ways(case: Case) -> tuple[list[Candidate], dict[str, Contender], dict[str, float]]:
    """Return every way, and by their names the calls and their seconds."""
    a, b = case.arguments()
    every = [*candidates(a, b)]
    calls = {each.name: partial(each.plan.run, a, b) for each in every}
    first = {name: min(burst(call, 0, 3)) for name, call in calls.items()}
    hopeful = (name for name in calls if first[name] < HOPELESS * min(first.values()))
    return every, calls, first | sprint({name: calls[name] for name in hopeful})


def regret(case: Case) -> tuple[float, str]:
    """The chosen way's time over that of the fastest, and a line about both."""
    every, calls, seconds = time_ways(case)
    chosen = next(each.name for each in every if each.is_chosen)
    best = min(seconds, key=seconds.__getitem__)
    if seconds[chosen] > ALLOWANCE * seconds[best]:  # the least of many noisy times is too low
        seconds = race({name: calls[name] for name in (chosen, best)}, rounds=3)
    return seconds[chosen] / seconds[best], f"{case.dtype} {case.title}: {chosen}, not {best}"


def main() -> None:
    given = arguments_parser(__doc__).parse_args()
    found = sorted(map(regret, cases("Products", given.seed, given.calls)), reverse=True)
    for ratio, line in found[:LISTED]:
        print(f"{ratio:6.2f}  {line}")
    share = sum(ratio <= ALLOWANCE for ratio, _ in found) / len(found)
    row = f"Choices within 15% of the fastest way, with {host_device().vector_bits} bits"
    state("choices", row, f"{share:.1%}; the worst takes {found[0][0]:.1f} times as long", "95%")


if __name__ == "__main__":
    main()
