"""From the bytes of a text file to rows of cells, whatever its encoding and separator."""

import codecs
import csv
import io
import re
import unicodedata
from typing import NamedTuple

from dynops.cli.numerals import DASHES, is_number

SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the first
SAMPLE_LINES = 60
SAMPLE_CHARACTERS = 1 << 20
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
COMMENT = re.compile(r"\s*(?:%|#(?![A-Z/0]+[!?]|N/A|##))")  # but #DIV/0! is a spreadsheet's error
INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\x1a]")
BINARY = re.compile("[\x00-\x08]")


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode(data: bytes) -> str:
    encoding = next((e for mark, e in BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:  # legacy code pages agree on the digits
        text = data.decode("cp1252", "replace")
    if BINARY.search(text):
        raise ValueError("it is neither text, .npy nor .npz")
    # Only wide digits and odd spaces are folded: a superscript is no digit.
    folded = {
        ord(c): unicodedata.normalize("NFKC", c)
        for c in set(text)
        if unicodedata.decomposition(c).startswith(("<wide>", "<noBreak>", "<compat> 0020"))
    }
    return INVISIBLE.sub("", text).translate(folded | DASHES)


def split_rows(text: str, skip: int = 0) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator."""
    lines = list(io.StringIO(text, newline=None))
    lines = ["\n" if n < skip or COMMENT.match(line) else line for n, line in enumerate(lines)]
    if lines and (stated := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.I)):
        separator, lines[0] = stated[1], "\n"
    else:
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
