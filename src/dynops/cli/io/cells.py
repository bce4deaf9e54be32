"""Splitting a text file into rows of cells and numbers, whatever its separator and locale."""

import csv
import io
import json
import re
import unicodedata
from typing import NamedTuple

MARKS = (".", ",")
# Minus, en dash and the Swiss apostrophe; the last two and a hard space as Windows-1252's bytes.
DASHES = str.maketrans("\u2212\u2013\u2019\udc96\udc92\udca0", "--'-' ")


def _real(mark: str) -> str:
    """The regular expression for an unsigned real number with this decimal mark."""
    other, point = re.escape(MARKS[mark == "."]), re.escape(mark)
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+"
    return rf"(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+)(?:[ed][+-]?\d+)?|nan|inf(?:inity)?"


def _pattern(mark: str) -> re.Pattern[str]:
    """The pattern of a real or complex number with this decimal mark."""
    real = f"(?:{_real(mark)})"
    imaginary = rf"(?:[+-]?{real} ?(?=[+-]))?[+-]? ?{real}[ij]"
    return re.compile(rf"(?P<real>[+-]?{real})|{imaginary}|\({imaginary}\)", re.I | re.A)


PATTERNS = {mark: _pattern(mark) for mark in MARKS}


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def parse_number(cell: str, mark: str) -> float | complex | None:
    """Parse a cell with `mark` as the decimal mark, or return None if it is no number."""
    match = PATTERNS[mark].fullmatch(cell)
    if match is None:
        return None
    plain = re.sub(r"[ '()]", "", cell.replace(MARKS[mark == "."], ""))
    plain = plain.lower().replace(mark, ".").replace("d", "e")
    return float(plain) if match["real"] else complex(plain[:-1] + "j")


SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the first
SAMPLE_LINES = 60
SAMPLE_CHARACTERS = 1 << 20
COMMENT = re.compile(r"\s*(?:%|#(?![A-Z/0]+[!?]|N/A|##))")  # but #DIV/0! is a spreadsheet's error
INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\x1a]")
BINARY = re.compile("[\x00-\x08]")


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode(data: bytes) -> str:
    """Decode a text file, and replace lookalike digits, spaces and dashes with plain ones."""
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    if BINARY.search(text):
        raise ValueError("it is neither text, .npy nor .npz")
    # Only wide digits and odd spaces are folded: a superscript is no digit.
    folded = {
        ord(c): unicodedata.normalize("NFKC", c)
        for c in set(text)
        if unicodedata.decomposition(c).startswith(("<wide>", "<noBreak>", "<compat> 0020"))
    }
    return INVISIBLE.sub("", text).translate(folded | DASHES)


def split_rows(text: str, skip: int = 0, guess: str = "") -> tuple[list[Row], str]:
    """Return the rows that are not empty, and the separator.

    The separator is the one that the file states, or else `guess`, or else the one that parts the
    most numbers.
    """
    lines = list(io.StringIO(text, newline=None))
    lines = ["\n" if n < skip or COMMENT.match(line) else line for n, line in enumerate(lines)]
    if lines and (stated := re.match(r'"?sep=(.)"?', lines[0], re.I)):
        separator, lines[0] = stated[1], "\n"
    elif not (separator := guess):
        filled = [line for line in lines if line.strip()][:SAMPLE_LINES]
        sample = "".join(filled)[:SAMPLE_CHARACTERS].splitlines(keepends=True)
        scores = {separator: _digits_explained(sample, separator) for separator in SEPARATORS}
        separator = max(scores, key=scores.__getitem__)
        if not scores[separator]:  # one column, perhaps beside labels
            separator = max(SEPARATORS, key=lambda s: _digits_explained(sample, s, least=1))
    return _split(lines, separator), separator


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [" ".join(line.split()) + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    return [row for row in rows if any(row.cells)]


def _digits_explained(lines: list[str], separator: str, least: int = 2) -> int:
    """Score a separator by the digits that it leaves in rows of at least `least` numbers."""
    try:
        rows = _split(lines, separator)
    except ValueError:
        return 0
    # "1,5 200,5" is two decimal commas rather than three cells, of which one is "5 200".
    found = [
        [cell for cell in row.cells if is_number(cell) and not (separator == "," and " " in cell)]
        for row in rows
    ]
    return sum(c.isalnum() for numbers in found if len(numbers) >= least for c in "".join(numbers))
