"""Measures whether vdpbf16ps is faster than FMAs. It is on some CPUs that have it, not on all.

That instruction multiplies pairs of bfloat16, which `pairs.py` describes.
"""

import functools
import time
from dataclasses import replace

import numpy as np

from dynops.compiler.microkernel import CHUNK, PAIRS, Microkernel, multiply_panels
from dynops.compiler.records import address
from dynops.core.spec import ALIGNMENT

TRIALS, PANELS, STEPS = 25, 32, CHUNK // 4  # all the panels are one, which stays in L1
# The instruction pays if it is faster than this many FMAs. It does two, but its pairs must be made.
MOST_FMAS = 1.6


@functools.cache
def pairs_pay(tile: Microkernel) -> bool:
    """Whether the float32 microkernel `tile` is faster on pairs. The answer changes no result."""
    tiles = tile, replace(tile, stored=PAIRS, paired=True)
    routines = [multiply_panels.compile(tile=each).function for each in tiles]
    zeros = np.zeros(ALIGNMENT + STEPS * tile.panel_row_bytes + tile.rows * tile.row_pitch, "u1")
    sums = np.empty(ALIGNMENT + PANELS * tile.panel_row_bytes, "u1")
    factors, c = (address(each) + -address(each) % ALIGNMENT for each in (zeros, sums))

    def seconds(index: int) -> float:
        start = time.perf_counter()
        # Both pitches are 0, so that all stays in L1. False overwrites the sums.
        routines[index](factors, factors, 0, PANELS, STEPS, c, 0, False)
        return time.perf_counter() - start

    plain, paired = np.min([(seconds(0), seconds(1)) for _ in range(TRIALS)], axis=0)
    return bool(paired < MOST_FMAS * plain)
