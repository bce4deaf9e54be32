"""Copying a panel of one matrix's right-hand sides into a buffer, and its solutions back out."""

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, pack_record
from dynops.core.dtypes import DType
from dynops.ops.linalg.logdet.cpu.copying import (
    ONE_RUN,
    Runs,
    lane_places,
    read,
    reader,
    write,
    writer,
)
from dynops.ops.linalg.logdet.cpu.field import Field, Number, conjugate
from dynops.ops.linalg.logdet.settings import Stored
from dynops.ops.linalg.solve.settings import GIVEN, SCALED_IDENTITY, Systems


class Columns(Record):
    """Both routines run as `routine(columns, b or x, first, count, buffer)`."""

    read: int
    write: int
    reader: Runs  # for whole vectors of columns that are not adjacent
    writer: Runs
    kind: int
    n: int
    pitch: int  # of the buffer's rows
    b_row: int  # strides
    b_column: int
    x_row: int
    x_column: int


@inline
def diagonal_of(kind: int, one: Field, stored: Stored, scale: Bytes) -> Number:
    return conjugate(one.read(scale, stored)) if kind == SCALED_IDENTITY else one.constant(1)


def identity_row(field: Field, diagonal: Number, lane: int) -> Number:
    is_diagonal: Value = field.integers.counting() == lane
    return field.select(is_diagonal, field.spread(diagonal), field.constant(0))


@kernel
def read_columns(
    c: Columns, b: Bytes, first: int, count: int, buffer: Bytes, *, field: Field, stored: Stored
) -> None:
    one, lanes, size, whole = field.single, field.lanes, field.nbytes, count // field.lanes
    if c.kind != GIVEN:
        diagonal = diagonal_of(c.kind, one, stored, b)
        for row in range(c.n):
            for v in range((count + lanes - 1) // lanes):
                number = identity_row(field, diagonal, row - first - v * lanes)
                field.store(buffer + (row * c.pitch + v * size), number)
        return
    b += first * c.b_column
    if c.b_column == stored.nbytes:
        for row in range(c.n if whole else 0):
            for v in range(whole):
                number = field.read(b + (row * c.b_row + v * lanes * stored.nbytes), stored)
                field.store(buffer + (row * c.pitch + v * size), number)
    else:
        for v in range(whole):
            sources = lane_places(field, b + v * lanes * c.b_column, c.b_column, lanes)
            read(c.reader, field, sources, buffer + v * size)
    for row in range(c.n if count % lanes else 0):
        field.store(buffer + (row * c.pitch + whole * size), field.constant(0))
    for column in range(whole * lanes, count):
        for row in range(c.n):
            entry = one.read(b + (row * c.b_row + column * c.b_column), stored)
            one.store(one.at(buffer + row * c.pitch, column), entry)


@kernel
def write_columns(
    c: Columns,
    x: Bytes,
    first: int,
    count: int,
    buffer: Bytes,
    *,
    field: Field,
    real: DType,
    conjugates: bool,
) -> None:
    one, lanes, size, whole = field.single, field.lanes, field.nbytes, count // field.lanes
    x, turned = x + first * c.x_column, conjugate if conjugates else tuple
    if c.x_column == field.parts * real.itemsize:
        for row in range(c.n if whole else 0):
            for v in range(whole):
                number = turned(field.load(buffer + (row * c.pitch + v * size)))
                field.write(x + (row * c.x_row + v * lanes * c.x_column), number, real)
    else:
        for v in range(whole):
            targets = lane_places(field, x + v * lanes * c.x_column, c.x_column, lanes)
            write(c.writer, targets, buffer + v * size)
    for column in range(whole * lanes, count):
        for row in range(c.n):
            entry = turned(one.load(one.at(buffer + row * c.pitch, column)))
            one.write(x + (row * c.x_row + column * c.x_column), entry, real)


def conjugates(s: Systems) -> bool:
    return s.kind == SCALED_IDENTITY and s.a.parts == 2


def columns_of(s: Systems, field: Field, pitch: int) -> Packed:
    (n, (b_row, x_row)), (b_column, x_column), real = s.rows, s.columns.strides, s.a.real
    return pack_record(
        Columns,
        read=read_columns.compile(field=field, stored=s.stored),
        write=write_columns.compile(field=field, real=real, conjugates=conjugates(s)),
        reader=reader(field, s.stored, ONE_RUN, (n, b_row, pitch), b_column),
        writer=writer(field, real, ONE_RUN, (n, x_row, pitch), x_column, conjugates(s)),
        kind=s.kind,
        n=n,
        pitch=pitch,
        b_row=b_row,
        b_column=b_column,
        x_row=x_row,
        x_column=x_column,
    )
