"""Numbers as people and spreadsheets write them, with either decimal mark."""

import re

MARKS = (".", ",")
DASHES = str.maketrans("\u2212\u2013\u2019", "--'")  # minus, en dash, and the Swiss apostrophe


def _real(mark: str) -> str:
    other, point = re.escape(MARKS[mark == "."]), re.escape(mark)
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+"
    return rf"(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+)(?:[ed][+-]?\d+)?|nan|inf(?:inity)?"


def _pattern(mark: str) -> re.Pattern[str]:
    real = f"(?:{_real(mark)})"
    imaginary = rf"(?:[+-]?{real} ?(?=[+-]))?[+-]? ?{real}[ij]"
    return re.compile(rf"(?P<real>[+-]?{real})|{imaginary}|\({imaginary}\)", re.I | re.A)


PATTERNS = {mark: _pattern(mark) for mark in MARKS}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def parse_number(cell: str, mark: str) -> float | complex | None:
    """None if the cell is no number when `mark` is the decimal mark."""
    match = PATTERNS[mark].fullmatch(cell)
    if match is None:
        return None
    plain = re.sub(r"[ '()]", "", cell.replace(MARKS[mark == "."], ""))
    plain = plain.lower().replace(mark, ".").replace("d", "e")
    return float(plain) if match["real"] else complex(plain[:-1] + "j")
