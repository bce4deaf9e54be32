"""A call on one line, as commands print it and take it: `x=float32[3,70]@0..1@ties k=2`."""

import ast
import re
import warnings
from typing import Any

from dynops.core.errors import Error, InvalidValueError
from dynops.core.operator import Case
from dynops.core.prototype import Prototype
from dynops.core.spec import Spec
from dynops.kit.verify.patterns import PATTERNS, can_hold

ARGUMENT = re.compile(
    r"""\s*(\w+)\s*=\s*((?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\[[^\]]*\]|\([^)]*\)|[^\s"'(\[])+)"""
)
ARRAY = re.compile(r"(\w+)\[([\d\s,]*)\](?:@(?>([^@]+?)\.\.)([^@]+))?(?:@(\w+))?")
WORDS = {"true": True, "false": False, "inf": float("inf"), "-inf": -float("inf")}
MAX_LITERAL, MAX_CASE = 10_000, 100_000  # characters
EXAMPLE = "x=float32[3,70] eps=1e-5"


def parse_literal(text: str) -> object:
    """Parse a Python number, string, tuple, list or dict, without running it. Raises ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if len(text) <= MAX_LITERAL:
                return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        pass
    raise ValueError(f"{text[:60]!r} is not a number, a string or a tuple of them")


def checked_range(pair: object) -> tuple[float, float]:
    match pair:
        case [int() | float() as low, int() | float() as high] if -1e300 <= low <= high <= 1e300:
            return low, high
    raise ValueError(f"{pair!r} is not a range: two finite numbers, the lesser first")


def _checked_pattern(prototype: Prototype, name: str, spec: Spec) -> str:
    suitable = [each for each in PATTERNS if can_hold(each, spec.dtype, spec.ndim)]
    suitable += [a.name for a in prototype.attributes if a.type is int and spec.dtype.kind in "iu"]
    if name not in suitable:
        raise ValueError(f"@{name} must be a range, or here one of {', '.join(suitable)}")
    return name


def parse_case(prototype: Prototype, text: str) -> Case:
    """Parse a case. Only the notation is checked, and not whether the operator takes the call."""
    given: dict[str, Any] = {}
    ranges, patterns, position = {}, {}, 0
    try:
        if len(text) > MAX_CASE:
            raise ValueError(f"it has more than {MAX_CASE:,} characters")
        while text[position:].strip():
            if not (argument := ARGUMENT.match(text, position)):
                raise ValueError(f"{text[position:].strip()[:30]!r} is not name=value")
            (name, value), position = argument.groups(), argument.end()
            if name in given:
                raise ValueError(f"{name} is given twice")
            if array := ARRAY.fullmatch(value):
                given[name] = Spec([*map(int, re.findall(r"\d+", array[2]))], array[1])
                if array[3]:
                    ranges[name] = checked_range([*map(parse_literal, array.groups()[2:4])])
                if array[5]:
                    patterns[name] = _checked_pattern(prototype, array[5], given[name])
            elif value.lower() in WORDS:
                given[name] = WORDS[value.lower()]
            else:
                is_word = value.isidentifier() and value != "None"
                given[name] = value if is_word else parse_literal(value)
        for operand in prototype.inputs:
            kinds = (Spec, type(None), str) if operand.presets else (Spec, type(None))
            if not isinstance(given.get(operand.name), kinds):
                raise ValueError(f"{operand.name} must be a dtype and a shape")
    except (ValueError, Error) as error:
        raise InvalidValueError(
            f"{prototype.name}: cannot read the case {text[:200]!r}: {str(error).rstrip('.')}. "
            f"Write it like {EXAMPLE!r}."
        ) from None
    return Case(tuple(given.pop(o.name, None) for o in prototype.inputs), given, ranges, patterns)


def show_case(prototype: Prototype, case: Case) -> str:
    """Write a case in the notation that `parse_case` reads."""

    def shown(name: str, value: Any) -> str:
        if isinstance(value, Spec):
            span = "@{}..{}".format(*case.ranges[name]) if name in case.ranges else ""
            span += f"@{case.patterns[name]}" if name in case.patterns else ""
            return f"{value.dtype.name}[{','.join(map(str, value.shape))}]{span}"
        is_word = isinstance(value, str) and value.isidentifier()
        return value if is_word and value.lower() not in (*WORDS, "none") else repr(value)

    given = dict(zip([o.name for o in prototype.inputs], case.inputs, strict=False))
    arguments = {**given, **case.attributes}.items()
    return " ".join(
        f"{name}={shown(name, value)}" for name, value in arguments if value is not None
    )
