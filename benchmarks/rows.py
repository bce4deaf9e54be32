"""Benchmarks whose rows have targets, and whose rows and peers are chosen on the command line.

Words choose the rows that have them all. Peers' names among the words leave out the other peers,
and the figures are then printed but not kept.
"""

import re
import sys
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import dynops
from benchmarks.figures import FLOOR, OURS, rank
from benchmarks.peers import Skipped
from benchmarks.timing import Contender, burst, race

Arrays = Sequence[np.ndarray]
Seconds = dict[str, float]

TOLERANCE = 1000  # in epsilons of an output's largest value
SLICE_SECONDS = 0.03  # a peer that would take much longer gets a slice of the batch
LEAST_SLICE = 16  # items


class Task(NamedTuple):
    """Some work and its data, as a peer is given them."""

    name: str  # of the function that does the work, in each peer's module
    sizes: tuple[int, ...]  # of one item, which a peer may compile for
    inputs: Arrays
    expected: Arrays  # the right results, which also give the outputs' shapes and dtypes


Peers = dict[str, Callable[[Task], Contender]]
Check = Callable[[str, Task, Arrays], None]  # raises if the named contender's results are wrong


class Row(NamedTuple):
    """A line of a table."""

    table: str
    title: str
    case: str
    target: float | None  # the lead that we aim for
    measure: Callable[[set[str]], Seconds]  # takes the words that name the peers


def as_arrays(results: object) -> list[np.ndarray]:
    return [*map(np.asarray, results if isinstance(results, tuple) else [results])]


def assert_close(name: str, found: np.ndarray, expected: np.ndarray, scale: float = 0) -> None:
    """Compare two arrays, on the scale of the expected one unless a larger scale is given."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    allowed = TOLERANCE * np.finfo(expected.dtype).eps * max(scale, np.abs(expected).max())
    np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, err_msg=name)


def check_equal(name: str, task: Task, results: Arrays) -> None:
    for found, expected in zip(results, task.expected, strict=True):
        assert_close(name, found, expected)


def copy_floor(task: Task) -> Contender:
    """Make a copy on all threads that moves as many bytes as the task must read and write."""
    source = torch.ones(sum(x.nbytes for x in (*task.inputs, *task.expected)) // 8)
    return partial(torch.empty_like(source).copy_, source)


def slice_for(prepare: Callable[[Task], Contender], task: Task) -> Task:
    """Cut a task to as many items as a peer does in `SLICE_SECONDS`. All arrays are batched."""

    def first(items: int) -> Task:
        inputs, expected = ([x[:items] for x in each] for each in (task.inputs, task.expected))
        return task._replace(inputs=inputs, expected=expected)

    least = LEAST_SLICE * max(1, len(task.inputs[0]) // (16 * LEAST_SLICE))
    seconds = min(burst(prepare(first(least)), 0, 3))
    return first(least * max(1, int(SLICE_SECONDS / seconds)))


def race_on(
    task: Task, contenders: Peers, check: Check = check_equal, sliced: Container[str] = ()
) -> Seconds:
    """Check each contender's results, and then give its time for the whole batch.

    Those named in `sliced` are timed on a slice if they are slow, and their times are scaled up.
    """
    calls, shares = {FLOOR: copy_floor(task)}, {FLOOR: 1.0}
    for name, prepare in contenders.items():
        try:
            own = slice_for(prepare, task) if name in sliced else task
            calls[name] = prepare(own)
        except Skipped as reason:
            print(f"{name} was skipped: {reason}.", file=sys.stderr)
            continue
        check(name, own, as_arrays(calls[name]()))
        shares[name] = len(own.inputs[0]) / len(task.inputs[0])
    return {name: seconds / shares[name] for name, seconds in race(calls).items()}


def words_of(*texts: str) -> set[str]:
    return {*re.findall(r"[\w,]*\w", " ".join(texts).lower())}


def run(rows: Sequence[Row], peer_words: set[str]) -> None:
    """Measure the rows that the command line chooses."""
    words = words_of(*sys.argv[1:])
    chosen = [row for row in rows if words - peer_words <= words_of(row.title, row.case)]
    if not chosen:
        listed = (f"{row.title}, {row.case}" for row in rows)
        sys.exit("\n".join(["No row has all those words:", *listed]))
    torch.set_num_threads(dynops.get_num_threads())
    for row in chosen:
        seconds = row.measure(words & peer_words or peer_words)
        if words & peer_words or seconds.keys() == {FLOOR, OURS}:
            times = ", ".join(f"{name} {1e3 * time:.3g}" for name, time in seconds.items())
            print(f"{row.title}, {row.case}  (ms: {times})", flush=True)
        else:
            rank(row.table, row.title, row.case, seconds, f"{row.target:g}" if row.target else "")
