"""Trees: arrays and numbers in any nest of tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

Tree = Any


def _branches(tree: Tree) -> dict[int | str, Tree] | None:
    """A tree's parts by their keys, or None if it is a leaf."""
    if isinstance(tree, dict):
        return dict(sorted(tree.items(), key=operator.itemgetter(0)))
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {} if tree is None else None


def leaves(tree: Tree) -> list[Tree]:
    """The arrays and numbers in a tree. None holds none."""
    branches = _branches(tree)
    return [tree] if branches is None else [x for each in branches.values() for x in leaves(each)]


def structure(tree: Tree) -> object:
    """The keys of a tree, at all depths."""
    return (own := _branches(tree)) and {key: structure(each) for key, each in own.items()}


def rebuilt(tree: Tree, new: Iterator[object]) -> Tree:
    """A tree of the same structure, with other leaves."""
    if (branches := _branches(tree)) is None:
        return next(new)
    parts = {key: rebuilt(each, new) for key, each in branches.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(parts.values())
    found = copy.copy(tree)
    for key, part in parts.items():
        if isinstance(found, dict):
            found[key] = part
        else:
            object.__setattr__(found, str(key), part)  # a frozen dataclass takes this too
    return found
