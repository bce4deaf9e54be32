"""Tables of test cases as CSV. Cells hold Python's tuples, with or without quotes round them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dynops.cli.io.cells import decode, split_rows
from dynops.core.errors import Error, FileError, warn
from dynops.core.files import file_errors
from dynops.core.operator import Case
from dynops.core.prototype import Prototype
from dynops.core.spec import Spec
from dynops.kit.define.notation import checked_range, parse_literal

MAX_BYTES = 2 << 20  # some twenty thousand cases
NAME, API, SHAPES, DTYPES = "testcase_name", "api_name", "tensor_view_shapes", "tensor_dtypes"
ATTRIBUTES, OUTPUTS, RANGES = "attributes", "output_tensor_indexes", "input_data_ranges"
# The columns of a table with no header. The last is empty, so a row that has lost the line break
# before it starts there.
COLUMNS = (NAME, API, SHAPES, DTYPES, "", ATTRIBUTES, OUTPUTS, "", "", RANGES, "", "")


class TableCase(NamedTuple):
    """One row of a table of cases."""

    name: str
    case: Case
    outputs: tuple[Spec, ...]  # as the table expects them


def read_cases(path: Path, prototype: Prototype) -> list[TableCase]:
    """Read a table's cases for one operator. Other rows are skipped with a warning."""
    with file_errors("read", path, ValueError), open(path, "rb") as file:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError("it is too large for a table of cases")
        rows = [*_rows(decode(data))]
    found, others = list[TableCase](), set[str]()
    for line, cells in rows:
        if not _is_for(prototype, api := cells.get(API, "")):
            others.add(api)
            continue
        try:
            found.append(_case(prototype, cells, line))
        except (ValueError, Error) as error:
            raise FileError(f"cannot read {path}, line {line}: {str(error).rstrip('.')}.") from None
    listed = ", ".join(repr(api[:40]) for api in sorted(others)[:5])
    if not found:
        instead = f", only for {listed}" if others else ""
        raise FileError(f"{path} has no case for {prototype.name}{instead}.")
    if others:
        warn(f"the rows for {listed} were skipped.")
    return found


def _is_for(prototype: Prototype, api: str) -> bool:
    """Whether a row's `api_name` is empty, or names this operator in Python's or C's spelling."""
    given, own = (name.replace("_", "").lower() for name in (api, prototype.name))
    return given in ("", own, f"acl{own}", f"aclnn{own}")


def _depth(text: str) -> int:
    """How many more brackets the text opens than it closes."""
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def _records(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells. A cell that was cut inside brackets is joined again."""
    # The separator is the commonest one outside the tuples, which have commas of their own.
    outside = re.sub(r"(?m)^([^(\n]*)\(.*\)", r"\1", text)
    for line, fragments in split_rows(text, guess=max(",;\t|", key=outside.count))[0]:
        cells, depth = list[list[str]](), 0
        for fragment in fragments:
            if depth <= 0:
                cells.append([])
            cells[-1].append(fragment)
            depth = max(depth, 0) + _depth(fragment)
        if not fragments[0].startswith("#"):
            yield line, [",".join(cell) for cell in cells]


def _rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each case's line number and its cells by column name, with or without a header."""
    header: list[str] = []
    has_begun = False
    for line, cells in _records(text):
        titles = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
        if SHAPES in titles:
            header, has_begun = titles, True
        elif not has_begun and not re.search(r"\(\s*[(,]|,\s*\)", ",".join(cells)):
            continue  # a title
        elif header:
            if any(cells[len(header) :]):
                raise ValueError(f"line {line} has more cells than the header")
            yield line, dict(zip(header, cells, strict=False))
        else:
            has_begun = True
            used = max(index for index, cell in enumerate(cells) if cell) + 1
            for start in range(0, used, len(COLUMNS) - 1):
                row = cells[start : start + len(COLUMNS) - 1]
                for number, (title, cell) in enumerate(zip(COLUMNS, row, strict=False), 1):
                    if cell and not title:
                        warn(f"line {line}: column {number} is not used.")
                yield line, dict(zip(COLUMNS, row, strict=False))


def _literal(cells: dict[str, str], column: str, default: object = None) -> object:
    """Parse a cell as a Python literal. A column with no default is required."""
    if not (text := cells.get(column)):
        if default is None:
            raise ValueError(f"{column} is missing")
        return default
    straight = text.translate(str.maketrans("\u2018\u2019\u201c\u201d", "''\"\""))
    try:
        return parse_literal(re.sub(r"\(\s*,\s*\)", "()", straight))
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None


def _tuples(item: object) -> list[Any]:
    """Make a list of tuples, also from `((1, 2))`, which has lost a level for want of a comma."""
    if not isinstance(item, tuple | list):
        return [item]
    return [*item] if all(isinstance(part, tuple | list | None) for part in item) else [item]


def _listed(item: object) -> list[Any]:
    return [*item] if isinstance(item, tuple | list) else [item]


def _case(prototype: Prototype, cells: dict[str, str], line: int) -> TableCase:
    """Make a case, and its expected outputs, from one row's cells."""
    shapes, dtypes = _tuples(_literal(cells, SHAPES)), _listed(_literal(cells, DTYPES))
    if len(shapes) != len(dtypes):
        raise ValueError(f"it has {len(shapes)} shapes, but {len(dtypes)} dtypes")
    specs = [None if s is None else Spec(s, d) for s, d in zip(shapes, dtypes, strict=True)]
    indexes = _listed(_literal(cells, OUTPUTS, [*range(len(prototype.inputs), len(specs))]))
    if not all(type(index) is int and 0 <= index < len(specs) for index in indexes):
        raise ValueError(f"{OUTPUTS} must count tensors from 0 to {len(specs) - 1}")
    inputs = tuple(spec for index, spec in enumerate(specs) if index not in indexes)
    attributes = _literal(cells, ATTRIBUTES, {})
    if not (isinstance(attributes, dict) and all(isinstance(name, str) for name in attributes)):
        raise ValueError(f"{ATTRIBUTES} must be like {{'name': 1}}")
    spans = _tuples(_literal(cells, RANGES, ()))
    spans *= len(inputs) if len(spans) == 1 else 1  # a lone range is for every input
    pairs = zip(prototype.inputs, spans, strict=False)
    ranges = {operand.name: checked_range(span) for operand, span in pairs if span is not None}
    name = "".join(c if c.isprintable() else " " for c in cells.get(NAME) or f"line {line}")
    outputs = tuple(spec for index in indexes if (spec := specs[index]))
    return TableCase(name, Case(inputs, attributes, ranges), outputs)
