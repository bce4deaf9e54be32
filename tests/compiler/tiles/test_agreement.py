"""The compiled kernel and the simulator agree, or the kernel is refused with its line."""

import collections
import functools
import itertools
import math
import random
import runpy

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import dynops
from dynops import Spec
from tests.kit_support import blamed_line, on_both_machines, run
from tests.support import THOROUGH

X = np.array([2.0, 2, 2, -1, 5, -3, 1])


def on(machine, function, x=X, tiles=1):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        function(x, y[tile])

    return run(machine, kernel, [x], Spec((tiles, len(x)), "f8"), tiles=tiles)


def cycling(x, y):
    signs = itertools.cycle([1, -1])
    for i in range(x.shape[0]):
        y[i] = x[i] * next(signs)


def rotating(x, y):
    factors = collections.deque([1, 2, 3])
    for i in range(x.shape[0]):
        y[i] = x[i] * factors[0]
        factors.rotate()


def fresh_in_each_turn(x, y):
    for i in range(x.shape[0]):
        terms, powers = [], iter([1, 2])
        terms.append(x[i] * next(powers))
        y[i] = terms[0] + next(powers)


def overwritten_in_each_turn(x, y):
    scratch = np.zeros(1)
    for i in range(x.shape[0]):
        scratch.fill(3)
        y[i] = x[i] * scratch[0]


def changed_but_not_used_again(x, y):
    factors, factor = iter([3, 4]), 1
    if x[0] > 0:
        factor = next(factors)
    y[:] = x * factor


@functools.cache
def factorial(n):
    return math.factorial(n)


MEMORY = {}


def remembering(x, y):
    MEMORY.setdefault("factor", 3)
    for i in range(x.shape[0]):
        y[i] = x[i] * factorial(4) * MEMORY["factor"]


def leaving_an_unrolled_loop(x, y):
    found = -1
    for index, bound in enumerate([9, 4, 1]):
        if x[0] > bound:
            found = index
            break
    y[:] = found


def comparing_in_a_chain(x, y):
    middles = iter([1, 100])
    y[:] = 0 < next(middles) < x[0]


def negating_floats(x, y):
    for i in range(x.shape[0]):
        y[i] = ~((x[i] > 0) & (i < 3)) + 2 * ~(x[i] * 2 == 4)


@pytest.mark.parametrize(
    "function",
    [
        *(cycling, rotating, fresh_in_each_turn, overwritten_in_each_turn),
        *(changed_but_not_used_again, remembering, leaving_an_unrolled_loop),
        *(comparing_in_a_chain, negating_floats),
    ],
)
def test_what_compiles_agrees(function):
    np.testing.assert_array_equal(
        on("compiled", function, tiles=2), on("simulated", function, tiles=2)
    )


@on_both_machines
def test_known_values(machine):
    def numbers(x, y):
        y[0], y[1] = (x[0] > 0) + (x[0] > 1), -x[0] // (x[0] * math.inf)

    assert on(machine, cycling, X[:4]).tolist() == [[2, -2, 2, 1]]
    assert on(machine, numbers, X[:2]).tolist() == [[2, -1]]


def counting(x, y):
    numbers = itertools.count()
    for i in range(x.shape[0]):
        y[i] = next(numbers)


def generating(x, y):
    squares = (n * n for n in range(100))
    for i in range(x.shape[0]):
        y[i] = next(squares)


def drawing(x, y):
    for i in range(x.shape[0]):
        y[i] = random.random()


def drawing_from_numpy(x, y):
    generator = np.random.default_rng(0)
    for i in range(x.shape[0]):
        y[i] = generator.uniform()


def adding_to_an_array(x, y):
    total = np.zeros(1)
    for _ in range(x.shape[0]):
        np.add(total, 1, out=total)


class Counter:
    count = 0

    def step(self):
        self.count += 1
        return self.count


def stepping_an_object(x, y):
    counter = Counter()
    while x[0] > 0:
        y[0] = counter.step()


def in_one_branch(x, y):
    factors = iter([3, 4])
    if x[0] > 0:
        next(factors)
    y[:] = x * next(factors)


def in_a_choice(x, y):
    factors = [3, 4]
    y[:] = (factors.pop() if x[0] > 0 else 0) + factors[-1]


def through_an_alias(x, y):
    inner = [1]
    outer = {"inner": inner}
    x[0] > 0 and inner.reverse() is inner.append(2)
    y[:] = len(outer["inner"])


def after_a_break(x, y):
    bounds = iter([9, 4, 1, 0, 0])
    for bound in itertools.islice(bounds, 3):
        if x[0] > bound:
            break
    y[:] = next(bounds)


def after_a_loop(x, y):
    signs = itertools.cycle([1, -1])
    for _ in range(x.shape[0]):
        next(signs)
    y[:] = next(signs)


TICKETS = itertools.count()


def from_tile_to_tile(x, y):
    y[:] = next(TICKETS)


def assigning_on_one_path(x, y):
    if x[0] > 0 and (value := x[1]) > 0:
        y[:] = value


def assigning_in_a_lambda(x, y):
    y[:] = (lambda w: (x[0] > 0 and (w := x[1]) > 0) * w)(5)


def measuring_a_length(x, y):
    y[:] = len(str(x.shape[0]))


def comparing_formatted_lengths(x, y):
    y[:] = f"{x.shape[0]:d} long" == "4 long"


def looking_up_a_shape(x, y):
    y[:] = {"(4,)": 1}.get(str(x.shape), 2)


def joining_lengths(x, y):
    y[:] = "x".join(map(str, x.shape)).startswith("4")


def comparing_identities(x, y):
    y[:] = x.shape[0] is y.shape[0]


def asking_for_a_method(x, y):
    y[:] = hasattr(x.shape[0], "bit_length")


def asking_for_a_floats_type(x, y):
    y[:] = type(x[0]) is float


def inverting_a_bool(x, y):
    y[:] = ~(x.shape[0] > 2)


@pytest.mark.parametrize(
    ("function", "words", "line"),
    [
        (counting, "a count cannot change", "y[i] = next(numbers)"),
        (generating, "a generator cannot change", "y[i] = next(squares)"),
        (drawing, "what random keeps cannot change", "y[i] = random.random()"),
        (drawing_from_numpy, "a Generator cannot change", "y[i] = generator.uniform()"),
        (adding_to_an_array, "a ndarray cannot change", "np.add(total"),
        (stepping_an_object, "a Counter cannot change", "return self.count"),
        (in_one_branch, "cannot change", "y[:] = x * next(factors)"),
        (in_a_choice, "a list cannot change", "y[:] = (factors.pop()"),
        (through_an_alias, "a dict cannot change", 'y[:] = len(outer["inner"])'),
        (after_a_break, "cannot change", "y[:] = next(bounds)"),
        (after_a_loop, "a cycle cannot change", "y[:] = next(signs)"),
        (from_tile_to_tile, "from tile to tile", "function(x, y[tile])"),
        (assigning_on_one_path, "value has no one value", "y[:] = value"),
        (assigning_in_a_lambda, "Use a def", "y[:] = (lambda"),
        (measuring_a_length, "only be printed", "y[:] = len"),
        (comparing_formatted_lengths, "only be printed", "y[:] = f"),
        (looking_up_a_shape, "only be printed", "y[:] = {"),
        (joining_lengths, "only be printed", 'y[:] = "x"'),
        (comparing_identities, "Use ==", "y[:] = x.shape"),
        (asking_for_a_method, "hasattr cannot", "y[:] = hasattr"),
        (asking_for_a_floats_type, "use isinstance", "y[:] = type"),
        (inverting_a_bool, "Use `not`", "y[:] = ~("),
    ],
)
def test_what_could_differ_is_refused(function, words, line):
    with pytest.raises(dynops.Error, match="does not compile") as caught:
        on("compiled", function)
    assert words in str(caught.value)
    assert blamed_line(caught.value).startswith(line)


def filled(patterns, **parts):
    """Source text from a pattern. `{f}`, `{g}` are floats, `{i}`, `{j}` ints, and so on."""
    return st.builds(
        lambda pattern, **own: f"({pattern.format(**own)})", st.sampled_from(patterns), **parts
    )


@functools.cache
def expressions(depth):
    """Floats, ints and conditions. They keep clear of the manual's three differences."""
    floats = st.sampled_from(["u", "v", "x[tile, 0]", "x[tile, 1]"])
    ints = st.sampled_from(["m", "n", "tile", "3", "-2", "next(signs)"])
    if not depth:
        return floats, ints, filled(["{f} > 0", "{i} < 2", "{f} == {i}"], f=floats, i=ints)
    f, i, c = expressions(depth - 1)
    parts = {"f": f, "g": f, "i": i, "j": i, "c": c, "d": c}
    of_floats = [
        f"{{f}} {op} {{{right}}}" for op in ("+", "-", "*", "/", "//", "%") for right in "gic"
    ]
    of_floats += ["{i} - {f}", "{c} * {f}", "-{f}", "abs({f})", "min({f}, {g})", "max({f}, {g})"]
    of_floats += ["{f} if {c} else {g}", "{f} or {g}", "tl.floor({f})", "tl.where({c}, {f}, {g})"]
    of_ints = ["{i} + {j}", "{i} * {j} % 97", "{i} // 3", "{i} % -4", "{i} ^ {j}", "{i} >> 1"]
    of_ints += ["{c} + {d}", "{c} - {d}", "-{c}", "{c} * {i}", "abs({i})", "max({i}, {j})"]
    of_ints += ["{i} if {c} else {j}", "sum(({c}, {d}, {i}))", "int({c})", "{c} << 2"]
    conditions = ["{f} < {g}", "{f} != {g}", "{i} <= {j} < {f}", "{c} and {d}", "{c} or {d}"]
    conditions += [
        "not {c}",
        "{c} & {d}",
        "{c} ^ {d}",
        "{c} == {d}",
        "{i} in (1, {j})",
        "bool({f})",
    ]
    return (
        floats | filled(of_floats, **parts),
        ints | filled(of_ints, **parts),
        filled(conditions, **parts),
    )


@functools.cache
def blocks(depth, in_loop=False):
    f, i, c = expressions(2)
    choices = [
        st.builds(lambda name, value: [f"{name} = {value}"], st.sampled_from("uv"), f),
        st.builds(lambda name, value: [f"{name} = {value} % 1000"], st.sampled_from("mn"), i),
    ]
    if in_loop:
        jumps = st.sampled_from(["break", "continue"])
        choices.append(st.builds(lambda test, jump: [f"if {test}:", f"    {jump}"], c, jumps))
    if depth:
        inner, body = blocks(depth - 1, in_loop), blocks(depth - 1, True)
        ranges = st.sampled_from(["range(2)", "range(m % 4)", "range(11, n % 5, -3)"])
        choices += [
            st.builds(lambda test, a, b: [f"if {test}:", *a, "else:", *b], c, inner, inner),
            st.builds(lambda steps, lines: [f"for _ in {steps}:", *lines], ranges, body),
        ]
    statements = st.lists(st.one_of(choices), min_size=2, max_size=4)
    return statements.map(lambda each: [f"    {line}" for lines in each for line in lines])


SOURCE = """
import itertools
from dynops import kernel, tl

@kernel
def generated(tile, t, x, y, local):
    u, v, m, n, signs = x[tile, 1], x[tile, 0], tile % 5, tile // 3, itertools.cycle([1, -1])
{}
    y[tile, 0], y[tile, 1], y[tile, 2], y[tile, 3] = u, v, m, n
"""
SPECIAL = [0.0, -0.0, 0.1, 1.0, 2.0, -2.0, -7.5, 1e300, math.inf, -math.inf, math.nan]


@settings(
    max_examples=1000 if THOROUGH else 40,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(blocks(2))
@pytest.mark.slow
def test_generated_kernels(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("kernel") / "generated.py"
    path.write_text(SOURCE.format("\n".join(lines)))
    kernel, x = runpy.run_path(path)["generated"], np.array([*itertools.product(SPECIAL, SPECIAL)])
    arguments = kernel, [x], Spec((len(x), 4), "f8")
    expected = run("simulated", *arguments, tiles=len(x))
    try:
        found = run("compiled", *arguments, tiles=len(x))
    except dynops.Error as error:
        found = error
    if isinstance(found, dynops.Error):
        assert "a cycle cannot change" in str(found)
        assert "next(signs)" in blamed_line(found)
    else:
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[found == 0].all()


def assigning_after_or(x, y):
    b = 1
    if x[0] > 0 or (b := x[1]) < 0:
        pass
    y[...] = b


def assigning_in_choices_and_loops(x, y):
    total, last = 0.0, -1.0
    for i in range(x.shape[0]):
        total += (last := x[i]) if x[i] > 0 else last
    y[1] = total + 100 * last + (0 < x[0] < (total := 3) and total)
    y[0] = total


def asking_for_types(x, y):
    n = x.shape[0]
    print(f"{n:{3}d} of " + str(x.shape), "%d" % 3, sep=str(n))  # noqa: UP031
    y[0] = (type(n) is int) + 2 * (n.__class__ is int) + 4 * (x[0] is not None) + 8 * (n is None)
    y[1] = ([*map(type, x.shape)] == [int]) + 2 * ((n > 1) is (n > 0)) + 4 * (type(n > 1) is bool)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (assigning_after_or, [0, 7], [7, 7]),
        (assigning_after_or, [1, 7], [1, 1]),
        (assigning_in_choices_and_loops, [2, -5], [3, 207]),
        (assigning_in_choices_and_loops, [-2, 5], [4, 504]),
        (asking_for_types, [0, 0], [7, 7]),
    ],
)
def test_what_python_cannot_overload_agrees(function, x, expected):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        function(x, y)

    for machine in ("simulated", "compiled"):
        assert run(machine, kernel, [np.array(x, "f8")], Spec(2, "f8")).tolist() == expected
