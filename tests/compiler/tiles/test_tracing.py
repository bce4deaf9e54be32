"""Compiled control flow must mean what it means in Python."""

import logging
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops import Spec, tl
from tests.kit_support import blamed_line, on_both_machines, run
from tests.support import python


def loops(a, b):
    total = 0
    for i in range(a, b, -3 if a > b else 2):
        if i % 5 == 0:
            continue
        for j in range(3):
            if j > i > 0:
                break
            total += i * j
        if total > 200:
            break
    return total


def whiles(a, b):
    a, b, turns = abs(a), abs(b), 0
    while b:
        a, b = b, a % b
        turns += 1
    while True:
        if turns >= 4:
            return a + turns
        turns += 3


def widening(a, b):
    pair = 0, 1
    for index, span in enumerate(tl.spans(abs(a), 4), 1):
        pair = pair[1], pair[0] + index / 2 + span.stop - span.start
    return pair[0] - pair[1] * b


def logic(a, b):
    safe = (b != 0 and a // b) or not a
    return (
        safe + min(a, b, 3) - max((a, b)) + int(a / 3) + divmod(a, 7)[1] + (-5 < a <= b) + bool(a)
    )


def functions(a, b, *, scale=2):
    def hypotenuse(x):
        return math.sqrt(x * x + b * b)

    if a < 0:
        return math.floor(a / 4) - math.ceil(b / 4)
    squares = [n * a for n in range(3)]
    return scale * hypotenuse(float(a)) + sum(squares) + (lambda x: x if x > b else -x)(a)


def comparisons(a, b):
    flags = (a, b) == (1, 2), (a, 0) != (b, 0), a in (1, 3, b), b not in [0], (a > b) is True
    return sum(flags) + isinstance(a, int) + isinstance(a / 2, int) + round(a / 2)


def powers(a, b):
    return (
        3 ** abs(a) % 1000 if abs(a) < 40 else (2 ** (b % 5) & 6) + (b / 10) // 0.1 + b / 10 % -0.1
    )


def extremes(a, b):
    return max(n * a for n in range(3)) + min(map(abs, (a, b)))


def reused_name(a, b):
    item = "first"
    for i in range(abs(a)):
        item = i + b
        b = item % 11
    return b


@pytest.mark.parametrize(
    "function",
    [loops, whiles, widening, logic, functions, comparisons, powers, extremes, reused_name],
)
def test_as_in_python(function):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        y[tile] = function(x[tile, 0], x[tile, 1])

    @given(st.lists(st.tuples(st.integers(-40, 40), st.integers(-40, 40)), min_size=1))
    def check(pairs):
        arguments = kernel, [np.array(pairs)], Spec(len(pairs), "f8")
        compiled, plain = (run(m, *arguments, tiles=len(pairs)) for m in ("compiled", "simulated"))
        np.testing.assert_array_equal(compiled, plain)

    check()


@on_both_machines
def test_buffers_can_be_swapped_in_a_loop(machine):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        old, new = local.first, local.second
        old[:] = x
        for _ in range(t.turns):
            new[:] = old * t.factors[0] + t.factors[1]
            old, new = new, old
        y[:] = old

    local = {name: tl.Buffer(3, "f4") for name in ("first", "second")}
    data = {"turns": 3, "factors": (2, 0.5)}
    result = run(machine, kernel, [np.arange(3.0)], Spec(3, "f4"), local=local, data=data)
    assert result.tolist() == [3.5, 11.5, 19.5]


def unknown_name(x, y, local):
    y[:] = x * missing  # noqa: F821


def unknown_buffer(x, y, local):
    y[:] = local.absent


def writes_an_input(x, y, local):
    x[0] = 1


def uses_numpy(x, y, local):
    y[:] = np.exp(x)


def unset_on_one_path(x, y, local):
    if x[0] > 0:
        factor = 2
    y[:] = x * factor


def changes_a_list(x, y, local):
    counts = [0]
    for _ in range(x.shape[0]):
        counts[0] += 1


def indexes_a_tuple(x, y, local):
    y[0] = (1, 2)[x.shape[0]]


def branches_on_a_tile(x, y, local):
    y[:] = 1 if x > 0 else 0


def rounds_to_places(x, y, local):
    y[0] = round(x[0], 2)


def picks_by_key(x, y, local):
    y[0] = max(x[0], x[1], key=abs)


def numbers_a_tuple(x, y, local):
    y[0] = dict(enumerate((1, 2), x.shape[0]))[3]


def catches(x, y, local):
    try:
        y[:] = x
    finally:
        pass


@pytest.mark.parametrize(
    ("function", "words", "line"),
    [
        (unknown_name, "'missing' is not defined", "y[:] = x * missing"),
        (unknown_buffer, "no local.absent", "y[:] = local.absent"),
        (writes_an_input, "x is an input", "x[0] = 1"),
        (uses_numpy, "tl.exp", "y[:] = np.exp(x)"),
        (unset_on_one_path, "factor has no one value", "y[:] = x * factor"),
        (changes_a_list, "a list cannot change", "counts[0] += 1"),
        (indexes_a_tuple, "known only at run time", "y[0] = (1, 2)"),
        (branches_on_a_tile, "tl.where", "y[:] = 1 if"),
        (rounds_to_places, "round takes no optional argument", "y[0] = round("),
        (picks_by_key, "max takes no optional argument", "y[0] = max("),
        (numbers_a_tuple, "known only at run time", "y[0] = dict("),
        (catches, "not part of the tile language", "try:"),
    ],
)
def test_a_compile_error_points_at_the_line(function, words, line):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        function(x, y, local)

    with pytest.raises(dynops.Error, match="kernel does not compile") as caught:
        run("compiled", kernel, [np.ones(3)], Spec(3, "f8"))
    assert words in str(caught.value)
    assert blamed_line(caught.value).startswith(line)


@on_both_machines
@pytest.mark.parametrize(
    ("fault", "words", "line"),
    [
        (0, "index 5 is outside x, whose axis 0 has length 5", "y[tile] = x[tile + 1]"),
        (1, "the slice 4:6:1 is outside x", "y[tile] = tl.sum(x[tile : tile + 2])"),
        (2, "shape (4,) and (5,) do not match", "y[tile] = tl.sum(x[:tile] + x)"),
        (3, "AssertionError: too {far}", 'assert tile < 4, "too {far}"'),
        (4, "by zero", "y[tile] = 1 // (tile - 4)"),
        (5, "ValueError: no", 'raise ValueError("no")'),
    ],
)
def test_a_fault_at_run_time_names_the_tile_and_the_line(machine, fault, words, line):
    with pytest.raises(dynops.Error, match="trial: tile 4: ") as caught:
        run(machine, faulty, [np.ones(5)], Spec(5, "f8"), tiles=5, data={"fault": fault})
    assert words in str(caught.value)
    assert blamed_line(caught.value) == line


@dynops.kernel
def faulty(tile, t, x, y, local):
    if t.fault == 0:
        y[tile] = x[tile + 1]
    elif t.fault == 1:
        y[tile] = tl.sum(x[tile : tile + 2])
    elif t.fault == 2 and tile == 4:
        y[tile] = tl.sum(x[:tile] + x)
    elif t.fault == 3:
        assert tile < 4, "too {far}"
    elif t.fault == 4:
        y[tile] = 1 // (tile - 4)
    elif tile == 4:
        raise ValueError("no")


def test_print_works_in_the_simulator_and_is_dropped_by_the_compiler(capsys):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        tl.copy_in(local.b, x, pad=None)
        print(f"tile {tile:d}", local.b)
        y[:] = x

    for machine in ("compiled", "simulated"):
        run(machine, kernel, [np.ones(2)], Spec(2, "f8"), local={"b": tl.Buffer(3, "f4")})
    assert capsys.readouterr().out == "tile 0 local.b (3,)\n[1.0 1.0 --]\n"


def test_no_length_or_number_compiles(caplog):
    swiglu = dynops.load("examples/swiglu")
    swiglu(*np.ones((2, 5), "f4"))
    with caplog.at_level(logging.INFO, "dynops.compile"):
        for shape in [(), (1,), (3, 1000), (2, 3, 4)]:
            swiglu(np.ones(shape, "f4"), np.ones(shape, "f4"), beta=len(shape) / 2)
    assert not caplog.records


def test_the_cache_serves_the_next_process_until_a_helper_is_edited(tmp_path):
    assert python("-m", "dynops", "new", tmp_path / "cube").stdout
    source = tmp_path / "cube" / "op.py"
    text = source.read_text().replace("local.x * local.x + 1", "helper(local.x)")
    source.write_text(f"from .helpers import helper\n{text}")
    program = f"""
        import logging, numpy, dynops
        logging.basicConfig(level="INFO")
        print(dynops.load({str(source)!r})(numpy.float32([2])))
    """
    salt = np.random.default_rng().integers(1 << 20)  # so that no earlier run has cached it

    def with_helper(formula):
        (source.parent / "helpers.py").write_text(
            f"def helper(x):\n    return {formula} + {salt} - {salt}\n"
        )
        done = python(program, PYTHONDONTWRITEBYTECODE=1)
        return done.stdout.strip(), "compiling cube_tile" in done.stderr

    assert [*map(with_helper, ("x**3", "x**3", "x**4"))] == [
        ("[8.]", True),
        ("[8.]", False),
        ("[16.]", True),
    ]
