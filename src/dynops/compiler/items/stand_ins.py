"""The table of what runs in the place of each NumPy function, when its operands are traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    from dynops.compiler.items.traced import Traced

F = TypeVar("F", bound=Callable[..., object])
Rule = Callable[..., "Traced"]

# By the function, or by a ufunc and the name of its method. The stand-ins' modules fill this in.
STAND_INS: dict[object, Rule] = {}


def implements(*functions: object) -> Callable[[F], F]:
    """Register the stand-in for some of NumPy's functions. A None among them is skipped."""

    def register(stand_in: F) -> F:
        STAND_INS.update(dict.fromkeys(filter(None, functions), cast(Rule, stand_in)))
        return stand_in

    return register


class _StandIns:
    """The stand-ins by name: `xp.sqrt` is `np.sqrt`, but gives a traced array for any operand."""

    def __getattr__(self, name: str) -> Rule:
        return STAND_INS[getattr(np, name)]


xp = _StandIns()
