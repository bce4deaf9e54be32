import numpy as np
import pytest

import dynops
from dynops.lang import Int32, Mutable, Pointer, Record, generator, inline, kernel, pack_record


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


@generator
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
