"""Text with a run-time number in it, which a kernel may print or raise but not look into.

The compiler does not know the number's digits, so anything that depended on them would differ from
the simulator.
"""

from typing import NoReturn

from dynops.compiler.places import Misuse

UNKNOWN = "...\N{WORD JOINER}"  # stands for a number's digits; the invisible joiner marks it
INSPECTIONS = "eq ne lt le gt ge len iter getitem contains hash"
BUILDERS = ("format", "join")


class RunTimeText(str):
    """A string that refuses to be compared, measured or taken apart."""

    def __add__(self, other: str) -> str:
        return RunTimeText("".join((self, other)))

    def __radd__(self, other: str) -> str:
        return RunTimeText("".join((other, self)))

    def __repr__(self) -> str:
        return RunTimeText(f"'{self}'")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise Misuse("the text of a run-time number can only be printed or raised.")


for _name in dir(str):
    if _name.strip("_") in INSPECTIONS.split() or not (_name[0] == "_" or _name in BUILDERS):
        setattr(RunTimeText, _name, _refuse)


def guarded(item: object) -> object:
    """Turn a string that was made from a run-time number into a `RunTimeText`. Others pass."""
    return RunTimeText(item) if type(item) is str and UNKNOWN in item else item
