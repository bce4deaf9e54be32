"""A digest of everything that decides a kernel's machine code, found without tracing it.

It covers all that the kernel can reach, so an edited helper changes the digest.

`purity.py` says what counts as pure. The author is the user who wrote a kernel.
"""

import hashlib
import sys
import types
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

import llvmlite
import numpy as np

from dynops.compiler.purity import doubtful_names, is_pure
from dynops.compiler.reach import Walk, home_of, is_authors
from dynops.compiler.traced import Traced, source_of


class Unstable(Exception):
    """The kernel reaches something that no fingerprint can stand for, such as a file."""


def _sources(folder: Traversable) -> Iterator[bytes]:
    """The contents of the top-level modules and of the whole compiler, in a fixed order."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.name in ("compiler", "items", "tiles"):
            yield from _sources(entry)


# The compiler is covered by its source, since most of it is not even imported on a cache hit.
VERSIONS = f"{sys.version_info[:2]} {llvmlite.__version__} {np.__version__}".encode()
COMPILER_DIGEST = hashlib.sha256(VERSIONS + b"".join(_sources(resources.files("dynops"))))


def fingerprint(*roots: object) -> str:
    """A digest of some objects, of all that they reach, and of the compiler's own source.

    Raises `Unstable` if the author's code reaches anything that is not known to be pure.
    """
    walk = _PureWalk()
    words = walk.through(*roots)
    if walk.names and (doubtful := doubtful_names(walk.names, walk.authors_modules)):
        raise Unstable(f"it uses {min(doubtful)}")
    digest = COMPILER_DIGEST.copy()
    digest.update("\0".join(words).encode(errors="backslashreplace"))
    return digest.hexdigest()


class _PureWalk(Walk):
    """A walk that raises `Unstable` where the author's code reaches something impure.

    Our own code is known to be pure, so it is not judged.
    """

    def stand_in(self, item: object) -> None:
        if self.is_in_authors and not is_pure(item):
            raise Unstable(f"it uses {getattr(item, '__name__', f'a {type(item).__name__}')}")
        if isinstance(item, types.FunctionType) and is_authors(home_of(item)):
            # A fault at run time names its file and line.
            self.words.append(item.__code__.co_filename + source_of(item))

    def parts_of_unknown(self, item: object) -> object:
        if type(item) is Traced:  # an `@inline` helper holds nothing but its function
            return item.function
        if not self.is_in_authors:
            if hasattr(item, "__wrapped__"):
                return item.__wrapped__
            if " at 0x" not in repr(item):
                return type(item), repr(item)
        raise Unstable(f"it uses a {type(item).__name__}")
