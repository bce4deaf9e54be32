import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynops.core.replay import VISITS_BEFORE_RECORDING, Replayer, opaque


def counted(function):
    def wrapper(numbers):
        wrapper.calls += 1
        return function(*numbers)

    wrapper.calls = 0
    return wrapper


def tiling(n, hop):
    if n < hop:
        raise ValueError(f"{int(n)} is too short")
    frames, rest = divmod(n, hop)
    tiles = -(-frames // 16)
    return [min(tiles, 4), (frames, rest > 2), math.floor(1.5 * tiles), opaque(math.gcd)(n, 12)]


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 4)), max_size=80))
def test_a_replay_gives_what_the_function_would(calls):
    replay = Replayer(counted(tiling))
    for n, hop in calls:
        if n < hop:
            with pytest.raises(ValueError, match=f"^{n} is too short"):
                replay((n, hop))
        else:
            assert replay((n, hop)) == tiling(n, hop)


def test_lengths_that_take_one_path_stop_calling_the_function():
    replay = Replayer(function := counted(tiling))
    assert all(replay((n, 2)) == tiling(n, 2) for n in range(1000, 2000))
    assert function.calls == VISITS_BEFORE_RECORDING + 3  # the record, and its two checks


def test_a_function_that_cannot_be_recorded_is_called():
    replay = Replayer(counted(lambda n: {n: n + 1}))
    assert [replay([n]) for n in range(9)] == [{n: n + 1} for n in range(9)]


def by_type(n):
    return n + 1 if type(n) is int else n + 2


def by_text(n):
    return len(f"{n}")


@pytest.mark.parametrize("function", [by_type, by_text, lambda n: lambda: n])
def test_a_record_that_would_be_wrong_is_dropped(function, caplog):
    def value(result):
        return result() if callable(result) else result

    replay = Replayer(counted(function))
    for n in (1, 10, 100, 1000, 10_000, 100_000):
        assert value(replay([n])) == value(function(n))
    assert caplog.text.count("differed from its planner") == 1
