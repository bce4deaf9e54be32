"""The variables that a kernel's inner functions change through `nonlocal`.

Any call may change them, so they are joined wherever paths meet, in whichever function that is.
"""

import ast
import itertools
from types import FunctionType

from dynops.compiler.joins import Variables
from dynops.compiler.places import Misuse

KEYS = "<cells>"  # in a function's scope: the key of each variable that it shares, by name
PREFIX = "<cell "


class Cells:
    """The current values of a kernel's shared variables, each under a key of its own.

    Each running function has copies in its scope. The innermost function's copies are the latest.
    """

    def __init__(self) -> None:
        self._values: Variables = {}
        self._scopes: list[tuple[Variables, dict[str, str]]] = []
        self._serials = itertools.count()

    def enter(self, function: FunctionType, node: ast.FunctionDef, scope: Variables) -> set[str]:
        """Start a function: put its shared variables in its scope, and return their names."""
        code = function.__code__
        own = {*code.co_varnames, *code.co_cellvars}
        keys = {n: key for n, key in function.__globals__.get(KEYS, {}).items() if n not in own}
        declared = (part.names for part in ast.walk(node) if isinstance(part, ast.Nonlocal))
        for name in sorted(own.intersection(itertools.chain(*declared))):
            keys[name] = f"{PREFIX}{next(self._serials)}>"
        values, scope[KEYS] = self.values(), keys
        self._scopes.append((scope, keys))
        self.restore(values)
        return {*keys}

    def leave(self, variables: Variables) -> None:
        """End the innermost function, whose variables are given."""
        self._scopes.pop()
        self.restore(variables)

    def check_shared(self, names: list[str]) -> None:
        """Refuse a `nonlocal` that names a variable from outside the kernel."""
        if outside := {*names} - {*self._scopes[-1][1]}:
            raise Misuse(f"{min(outside)} belongs to no tile, so a kernel cannot change it.")

    def values(self) -> Variables:
        """The latest value of each shared variable, by its key."""
        for scope, keys in self._scopes[-1:]:
            self._values |= {key: scope[name] for name, key in keys.items() if name in scope}
        return {**self._values}

    def restore(self, variables: Variables) -> None:
        """Set every function's copies from a saved state. Other variables in it are ignored."""
        self._values = {key: item for key, item in variables.items() if key.startswith(PREFIX)}
        for scope, keys in self._scopes:
            for name, key in keys.items():
                scope.pop(name, None)
                if key in self._values:
                    scope[name] = self._values[key]
