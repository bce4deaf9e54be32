import numpy as np
import pytest

import dynops
from dynops.compiler import Int32, Mutable, Pointer, Record, inline, kernel, pack_record


class Term(Record):
    factor: float
    values: Pointer[Int32]


class Sum(Record):
    count: int
    terms: Pointer[Term]


class Result(Mutable):
    total: float


@inline
def weighted(term, index):
    return term.factor * term.values[index]


@kernel
def add_up(job: Sum, result: Result, *, index: int) -> None:
    result.total = 0.0
    for number in range(job.count):
        result.total += weighted(job.terms[number], index)


def test_records_nest_and_keep_their_arrays_alive():
    terms = [
        pack_record(Term, factor=f, values=np.array([1, -v], "int32"))
        for f, v in [(2, 3), (0.5, 5)]
    ]
    job, result = pack_record(Sum, count=2, terms=terms), np.empty(1)
    del terms
    add_up.compile(index=1).function(job.address, result.ctypes.data)
    assert result[0] == -8.5


def test_each_choice_of_constants_compiles_once():
    assert add_up.compile(index=0) is add_up.compile(index=0)
    assert add_up.compile(index=0).address != add_up.compile(index=1).address


def test_the_assembly_can_be_read():
    assert "mul" in add_up.assembly(index=0)
    assert add_up.assembly(index=0) != add_up.assembly(index=1)


def test_wrong_fields_and_constants_are_refused():
    with pytest.raises(TypeError, match="has fields"):
        pack_record(Sum, count=1)
    with pytest.raises(TypeError, match="needs the constants"):
        add_up.compile(idx=1)


def branch(value):
    return 1 if value > 0 else 2


@kernel
def misspelt(job: Sum, result: Result) -> None:
    result.total = job.cuont


@kernel
def branching(job: Sum, result: Result) -> None:
    result.total = branch(job.count)


@pytest.mark.parametrize(
    ("faulty", "words"), [(misspelt, "no field 'cuont'"), (branching, "cannot branch")]
)
def test_a_compile_error_names_the_cause_and_the_line(faulty, words):
    with pytest.raises(dynops.Error, match=words) as caught:
        faulty.compile()
    assert f'test_kernel.py", line {faulty.function.__code__.co_firstlineno + 2}' in str(
        caught.value
    )


@kernel
def dividing(numbers: Pointer[int], *, divisor: int | None) -> None:
    a, b = numbers[0], numbers[1] if divisor is None else divisor
    numbers[0], numbers[1] = divmod(a, b)
    numbers[2], numbers[3], numbers[4] = abs(a), min(a, b, 5), 0
    for position in range(a, 0, b):
        numbers[4] += position


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("b", [-4, -1, 1, 3, 4])
def test_integers_and_ranges_act_as_pythons(b, is_constant):
    for a in range(-9, 10):
        numbers = np.array([a, b, 0, 0, 0], "int64")
        dividing.compile(divisor=b if is_constant else None).function(numbers.ctypes.data)
        assert numbers.tolist() == [a // b, a % b, abs(a), min(a, b, 5), sum(range(a, 0, b))]


@kernel
def mixing(job: Sum, result: Result) -> None:
    result.total = (job if job.count else job.terms).count


def test_addresses_of_two_kinds_do_not_join():
    with pytest.raises(dynops.Error, match="same kind of thing"):
        mixing.compile()
