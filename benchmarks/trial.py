"""A trial runs a benchmark at a tiny size, to show that it still works. Its figures mean nothing.

Set `BENCH_TRIAL` to a folder, which then gets the figures and the pages in place of the project.
"""

import os
from typing import TypeVar

T = TypeVar("T")

FOLDER = os.environ.get("BENCH_TRIAL")


def sized(full: T, tiny: T) -> T:
    """The first, or in a trial the second."""
    return tiny if FOLDER else full
