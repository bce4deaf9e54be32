"""The GPU kernels against PyTorch on the same GPU, within a budget of time.

The work that has a target comes first. All cores compile it, and then one process measures it
while the others rest. The manual's table is rewritten after each result.
"""

import argparse
import functools
import itertools
import queue
import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import gpu_timing, manual, trial
from benchmarks.gpu_timing import Result
from benchmarks.gpu_work import DEVICE, GROUPS, WORKS, Group
from benchmarks.manual import shown
from benchmarks.workers import OUT_OF_TIME, Failure, Worker
from dynops.core.limits import usable_cores

# The most of the remaining time that compiling may take: for the targets, and then for the rest.
TARGETS_SHARE, OTHERS_SHARE = 0.4, 0.7
LONGEST_SECONDS = 60  # a measurement that takes longer has hung
HEADER = """Times are in microseconds.

| Work | Speed-up | Target | dynops | PyTorch | Copy | dynops, host | PyTorch, host \
| Error | PyTorch's error |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""

Outcomes = Mapping[str, Result | Failure]  # by the work's title


def in_turn(groups: Iterable[Group]) -> Iterator[tuple[Group, str]]:
    """Each group with the title of its first work, then with that of its second, and so on."""
    columns = ([(group, work.title) for work in group.works] for group in groups)
    return filter(None, itertools.chain(*itertools.zip_longest(*columns)))


def compile_all(titles: Sequence[str], workers: Sequence[Worker], deadline: float) -> set[str]:
    """Fill Triton's cache, and return the titles that there was time for.

    An error is left for the measurement to report: here it may be for want of memory.
    """
    batches: dict[str, list[str]] = {}
    for title in titles:  # one worker takes all the work that shares its kernels
        batches.setdefault(WORKS[title].kernels or title, []).append(title)
    idle, tried = queue.SimpleQueue[Worker](), set[str]()
    for worker in workers:
        idle.put(worker)

    def compile_batch(batch: list[str]) -> None:
        worker = idle.get()
        for title in batch:
            if worker.run(functools.partial(gpu_timing.warm, title), deadline) != OUT_OF_TIME:
                tried.add(title)
        idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as threads:
        list(threads.map(compile_batch, batches.values()))
    return tried


def outcomes_of(
    chosen: Sequence[tuple[Group, str]], workers: Sequence[Worker], deadline: float, share: float
) -> Iterator[tuple[Group, str, Result | Failure]]:
    """Compile and then measure as much of some work as the deadline allows.

    Compiling gets at most `share` of the time.
    """
    now = time.monotonic()
    titles = [title for _, title in chosen]
    compiled = compile_all(titles, workers, now + share * (deadline - now))
    for group, title in chosen:
        if title not in compiled:
            continue
        worker = max(workers, key=lambda each: each.is_running)
        limit = min(deadline, time.monotonic() + LONGEST_SECONDS)
        outcome = worker.run(functools.partial(gpu_timing.measure, title), limit)
        if outcome == OUT_OF_TIME and limit == deadline:
            return
        yield group, title, outcome


def line(group: Group, title: str, outcome: Result | Failure) -> str:
    """One outcome in full, for the screen."""
    if isinstance(outcome, Failure):
        return f"| {title} | FAILED |\n{outcome.reason}"
    own, peer = outcome.own, outcome.peer
    seconds = own.on_gpu, peer.on_gpu, outcome.copy.on_gpu, own.on_host, peer.on_host
    times = " | ".join(f"{1e6 * each:.1f}" for each in seconds)
    errors = f"{outcome.error:.1e} | {outcome.peer_error:.1e}"
    return f"| {title} | {outcome.lead:.2f} | {group.target or ''} | {times} | {errors} |"


def summary(group: Group, outcomes: Outcomes) -> str:
    """A group's row in the manual. A target is met only if all its work has been measured."""
    own = {work.title: outcomes[work.title] for work in group.works if work.title in outcomes}
    leads = {title: each.lead for title, each in own.items() if isinstance(each, Result)}
    count = f"{len(leads)}" + f" of {len(group.works)}" * (len(leads) < len(group.works))
    if failures := len(own) - len(leads):
        count += f"; {failures} failed"
    mean = least = ""
    target = str(group.target or "")
    if leads:
        slowest = min(leads, key=leads.__getitem__)
        mean = shown(statistics.geometric_mean(leads.values()))
        least = f"{shown(leads[slowest])} ({slowest})" * (len(leads) > 1)
        if group.target and leads[slowest] < group.target:
            target += ", missed"
        elif group.target and len(leads) == len(group.works):
            target += ", met"
    return f"| {group.title} | {mean} | {target} | {least} | {count} |\n"


def table(machine: str, outcomes: Outcomes) -> str:
    return (
        f"Measured on {machine}.\n\n"
        "| Work | Speed-up | Target | Least speed-up | Cases |\n|---|--:|---|---|--:|\n"
    ) + "".join(summary(group, outcomes) for group in GROUPS)


def run(words: Sequence[str], workers: Sequence[Worker], deadline: float) -> bool:
    """Measure the work whose title has one of the words. Returns whether all of it succeeded."""
    chosen = [each for each in in_turn(GROUPS) if not words or any(w in each[1] for w in words)]
    if not chosen:
        sys.exit(f"No work has any of {words} in its title.")
    if isinstance(machine := workers[0].run(gpu_timing.describe_machine, deadline), Failure):
        sys.exit(f"The GPU did not open. {machine.reason}")
    print(f"{machine}. {HEADER}", flush=True)
    outcomes: dict[str, Result | Failure] = {}
    targets = [(group, title) for group, title in chosen if group.target]
    for stage, share in ((targets, TARGETS_SHARE), (chosen, OTHERS_SHARE)):
        undone = [(group, title) for group, title in stage if title not in outcomes]
        for group, title, outcome in outcomes_of(undone, workers, deadline, share):
            outcomes[title] = outcome
            print(line(group, title, outcome), flush=True)
            if trial.FOLDER or not words:  # a few rows must not replace the whole table
                manual.fill(manual.DOCS / "gpu.md", {"gpu": table(machine, outcomes)}.get)
    if not words:
        print(f"\n{table(machine, outcomes)}", end="")
    failed = [title for title, outcome in outcomes.items() if isinstance(outcome, Failure)]
    left_out = [title for _, title in chosen if title not in outcomes]
    for heading, titles in (("Failed", failed), ("Left out for want of time", left_out)):
        if titles:
            print(f"\n{heading}: {'; '.join(titles)}")
    return not (failed or left_out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measure only work with one in its title")
    parser.add_argument("--seconds", type=float, default=3600, help="the budget of time")
    arguments = parser.parse_args()
    if DEVICE == "cpu" and not trial.FOLDER:
        sys.exit("This benchmark needs a GPU, and PyTorch sees none.")
    workers = [Worker(gpu_timing.finish) for _ in range(usable_cores())]
    try:
        succeeded = run(arguments.words, workers, time.monotonic() + arguments.seconds)
    finally:
        for worker in workers:
            worker.stop()
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
