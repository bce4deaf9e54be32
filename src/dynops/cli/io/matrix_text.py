"""One matrix from CSV or plain text. What cannot be read for certain is refused, with its place."""

import cmath
import re
from collections.abc import Iterable, Sequence

import numpy as np

from dynops.cli.io.cells import MARKS, Row, decode, is_number, parse_number, split_rows
from dynops.core.dtypes import Array
from dynops.core.errors import warn

MISSING = re.compile(r"n/?a|null|none|-+|\?|#.*", re.I)
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.I)
INTEGER = re.compile(r"[+-]?\d+")
SHOWN_CHARACTERS = 30


def parse_matrix(data: bytes, decimal: str | None = None, skip_rows: int = 0) -> Array:
    """Parse a text file's matrix as float64 or complex128. Raises ValueError."""
    rows, separator = split_rows(decode(data), skip_rows)
    header, body = _find_body(rows)
    first, stop = _find_columns(header, body)
    for row in body:
        if any(row.cells[stop:]) or len(row.cells) < stop:
            raise ValueError(
                f"line {row.line} has {_filled(row)} cells, but line {body[-1].line} has "
                f"{_filled(body[-1])}. To skip lines at the top, pass --skip-rows"
            )
    while stop - first > 1 and _is_text([row.cells[stop - 1] for row in body]):
        warn(f"column {stop} holds no numbers and was skipped.")
        stop -= 1
    matrix, mark = _numbers(body, range(first, stop), decimal, separator)
    cells = [row.cells[first:stop] for row in body]
    is_named = header is not None and _filled(header) >= stop - first
    if _has_numbers_for_header(cells, mark, body[0].line, is_named=is_named):
        return matrix[1:]
    if not is_named and _may_have_index(cells, mark):
        warn(
            f"column {first + 1} was read as numbers. If it holds row labels, save the file "
            "without them: in pandas, with index=False."
        )
    return matrix


def _filled(row: Row) -> int:
    """The number of cells in a row that are not empty."""
    return sum(map(bool, row.cells))


def _words(row: Row) -> int:
    """The number of cells in a row that are neither numbers nor missing values."""
    return sum(not (is_number(cell) or MISSING.fullmatch(cell)) for cell in row.cells if cell)


def _is_text(cells: list[str]) -> bool:
    return not any(is_number(cell) or MISSING.fullmatch(cell) for cell in cells)


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells count up from 0 or 1, like the default labels of pandas and R."""
    return any(cells == [str(start + n) for n in range(len(cells))] for start in (0, 1))


def _counts_from_zero(cells: Sequence[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells))


def _marks_whole_numbers(columns: Iterable[Sequence[str]], mark: str) -> bool:
    """Whether whole numbers are written as `2.0`, and in no column with decimals also as `2`."""
    padded = re.compile(rf".*\d{re.escape(mark)}(\d*0)?([ed][+-]?\d+)?", re.I)
    is_shown = False
    for column in columns:
        if any(mark in cell for cell in column) and any(map(INTEGER.fullmatch, column)):
            return False
        values = (parse_number(cell, mark) for cell in column if padded.fullmatch(cell))
        is_shown = is_shown or any(isinstance(x, float) and x.is_integer() for x in values)
    return is_shown


def _has_numbers_for_header(
    cells: list[list[str]], mark: str, line: int, *, is_named: bool
) -> bool:
    """Whether the first row is pandas' default header, `0,1,...`. Warns if that is in doubt."""
    first, *others = cells
    if not _counts_from_zero(first) or all(INTEGER.fullmatch(x) for row in others for x in row):
        return False
    if not is_named and _marks_whole_numbers(zip(*others, strict=True), mark):
        return True
    if len(first) > 1 or not is_named:
        warn(f"line {line} was read as numbers. If it is a header, pass --skip-rows {line}.")
    return False


def _may_have_index(cells: list[list[str]], mark: str) -> bool:
    """Whether the first column looks like pandas' default index. A column of data can, too."""
    first, *others = zip(*cells, strict=True)
    return len(first) > 1 and _counts_from_zero(first) and _marks_whole_numbers(others, mark)


def _find_body(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """Find the row above the numbers, and the rows of numbers, without titles and footnotes."""
    numeric = [index for index, row in enumerate(rows) if any(map(is_number, row.cells))]
    if not numeric:
        raise ValueError("it holds no numbers")
    last = rows[numeric[-1]]
    for footer in rows[numeric[-1] + 1 :]:
        if not _words(footer):
            raise ValueError(f"line {footer.line} has missing values")
        warn(f"line {footer.line} holds no numbers and was skipped.")

    def is_title(row: Row) -> bool:
        """Whether a row is a title. One as long as the matrix's with a number in it is a typo."""
        words, filled = _words(row), _filled(row)
        is_other_shape = filled != _filled(last) or 2 * (words - _words(last)) > filled
        return words == filled or (words > _words(last) and is_other_shape)

    top = next(index for index, row in enumerate(rows) if not is_title(row))
    first = rows[top]
    labels = [cell for cell in first.cells if cell]
    has_corner = not first.cells[0] and len(labels) == _filled(last) - 1
    if first is not last and has_corner and _counts_up(labels):
        # Without labels below it, the empty corner of `,1,2` is more likely a missing value.
        below = [row.cells[0] for row in rows[top + 1 : numeric[-1] + 1]]
        top += labels[0] == "0" or _counts_up(below) or _is_text(below)
    return rows[top - 1] if top else None, rows[top : numeric[-1] + 1]


def _find_columns(header: Row | None, body: list[Row]) -> tuple[int, int]:
    """Find where the columns of numbers start and stop, without margins and row labels."""
    first = min(next(n for n, cell in enumerate(row.cells) if cell) for row in body)
    stop = max(n for n, cell in enumerate(body[-1].cells) if cell) + 1
    if header and _filled(header) > 1 and any(header.cells[stop : len(body[-1].cells)]):
        raise ValueError(f"line {body[-1].line}, column {stop + 1} is empty, but has a heading")
    column = [row.cells[first] if first < len(row.cells) else "" for row in body]
    names = header.cells[first:stop] if header else []
    is_unnamed = len(names) > 1 and not names[0] and all(names[1:])
    if is_unnamed or _is_text(column):
        if TOTAL.fullmatch(column[-1]):
            raise ValueError(f"line {body[-1].line} holds totals. Remove it")
        return first + 1, stop
    return first, stop


def _numbers(
    body: list[Row], columns: range, decimal: str | None, separator: str
) -> tuple[Array, str]:
    """The matrix, and the decimal mark with which it was read."""
    places = [(row.line, column + 1, row.cells[column]) for row in body for column in columns]
    readings, faults = {}, []
    for mark in (decimal,) if decimal else MARKS:
        values = [parse_number(cell, mark) for _, _, cell in places]
        if None in values:
            faults.append(values.index(None))
        else:
            readings[mark] = values
    if not readings:
        raise ValueError(f"{_show(*places[max(faults)])} is not a number")

    values, *others = readings.values()
    for place, value, other in zip(places, values, others[0] if others else (), strict=False):
        if str(value) != str(other):
            _settle_ambiguity(place, separator)
            break
    for place, value in zip(places, values, strict=True):
        if value is not None and cmath.isinf(value) and "inf" not in place[2].lower():
            raise ValueError(f"{_show(*place)} is too large for float64")
    return np.array(values).reshape(len(body), len(columns)), next(iter(readings))


def _settle_ambiguity(place: tuple[int, int, str], separator: str) -> None:
    """Refuse or warn of a cell like `1.234` where the file's style leaves its mark in doubt."""
    doubt = f"{_show(*place)} may have decimals or thousands"
    if "," in place[2] or separator == ";":
        raise ValueError(f"{doubt}. Pass --decimal point or --decimal comma")
    if separator in "\t|":
        warn(f"{doubt}; read as decimals. --decimal chooses.")


def _show(line: int, column: int, cell: str) -> str:
    shown = repr(cell[:SHOWN_CHARACTERS]) if cell else "the empty cell"
    return f"line {line}, column {column}: {shown}"
