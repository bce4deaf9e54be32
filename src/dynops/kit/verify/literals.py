"""The numbers and words that an author's functions mention. Bugs and branches lie next to them."""

import types
from collections.abc import Iterable, Iterator

from dynops.compiler.reach import globals_of, is_authors
from dynops.compiler.traced import Traced

MOST_ITEMS = 16  # of a global tuple, list, set or dict. A longer one is a table


def literals(functions: Iterable[object]) -> list[int | float | str]:
    """The constants in some functions, in their helpers, and in the globals that those name."""
    seen = set[int]()

    def walk(item: object) -> Iterator[int | float | str]:
        if type(item) in (int, float, str):
            yield item  # type: ignore[misc]
        elif id(item) not in seen:
            seen.add(id(item))
            for part in _parts(item):
                yield from walk(part)

    return [*dict.fromkeys(found for function in functions for found in walk(function))]


def _parts(item: object) -> Iterable[object]:
    if isinstance(item, Traced):
        return [item.function]
    if isinstance(item, types.FunctionType) and is_authors(item.__module__):
        return [item.__code__, *(item.__defaults__ or ()), *globals_of(item)]
    if isinstance(item, types.CodeType):
        return item.co_consts
    if isinstance(item, tuple | list | set | frozenset | dict) and len(item) <= MOST_ITEMS:
        return sorted(item, key=repr) if isinstance(item, set | frozenset) else item
    return ()
