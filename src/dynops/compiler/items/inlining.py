"""A call of one vectorized function inside another, where its batch axes become loops."""

import functools
from collections.abc import Callable, Sequence

from dynops.compiler.items.control import scan
from dynops.compiler.items.recording import running_trace
from dynops.compiler.items.stand_ins import xp
from dynops.compiler.items.traced import Traced, as_traced


def apply_to_items(
    function: Callable[..., object],
    inputs: Sequence[object],
    ranks: Sequence[int],
    summed: Sequence[int],
    check: bool,
) -> Traced | tuple[Traced, ...]:
    """Trace a vectorized function inside another. Its items have so many axes each."""
    trace, arrays = running_trace(), [as_traced(x).read_only() for x in inputs]
    batch_rank, failed = max(x.ndim - n for x, n in zip(arrays, ranks, strict=True)), trace.failed
    results = _over_batch(function, arrays, ranks, batch_rank)
    if not check:
        trace.failed = failed
    for index in {index % len(results) for index in summed}:
        results[index] = results[index].sum(tuple(range(batch_rank)))
    return tuple(results) if len(results) > 1 else results[0]


def _over_batch(
    function: Callable[..., object], arrays: list[Traced], ranks: Sequence[int], batch_rank: int
) -> list[Traced]:
    """Apply a function of items along the first of so many batch axes, and then along the rest."""
    if not batch_rank:
        found = function(*arrays)
        return [as_traced(x).copy() for x in (found if isinstance(found, tuple) else [found])]
    own = {n: x for n, x in enumerate(arrays) if x.ndim - ranks[n] == batch_rank}
    varying = {n: x for n, x in own.items() if x.lengths[0] != 1} or own
    arrays = [x[0] if n in own and n not in varying else x for n, x in enumerate(arrays)]

    @functools.wraps(function, ())  # so that its side effects are seen
    def step(_: None, parts: dict[int, Traced]) -> tuple[None, list[Traced]]:
        given = [parts.get(n, x) for n, x in enumerate(arrays)]
        return None, _over_batch(function, given, ranks, batch_rank - 1)

    # A scan's results can have no dynamic axis but its own, so beside another it is unrolled.
    if all(
        not x.dynamic or (n in varying and not x.dynamic.position) for n, x in enumerate(arrays)
    ):
        return [*scan(step, None, varying)[1]]
    turns = (
        dict(zip(varying, parts, strict=True)) for parts in zip(*varying.values(), strict=True)
    )
    return [*map(xp.stack, zip(*(step(None, parts)[1] for parts in turns), strict=True))]
