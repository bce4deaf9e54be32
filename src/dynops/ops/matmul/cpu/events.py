"""The events that the cost model counts, and the nanoseconds of each on one core.

The times were fitted by `benchmarks/cost_fit.py`, on AMD Zen 3 with 256 and with 128 bits. Only
their ratios matter to a choice, and they never change a result.
"""

NANOSECONDS = {
    # In any microkernel
    "fma": 0.13,  # of a vector; or a load, if a step has more of those
    "stall": 0.038,  # an FMA's time that is lost, for lack of independent sums
    "conversion": 0.0037,  # of a vector of `b`, as it is loaded
    # In the direct strategy
    "direct block": 12,
    "direct visit": 0.42,  # to a register tile
    "direct load": 0.016,  # beyond a packed operand's
    "direct store": 0.55,
    "converted broadcast": 0.17,
    "vector from L2": 0.066,
    "far step": 0.26,  # along K, to another page
    # In the lanes and the narrow strategies
    "bundle": 32,
    "lanes fma": 0.4,
    "narrow vector": 0.57,  # of `a`, through its buffer
    # In the blocked and the streaming strategies
    "tile": 31,
    "group": 11,  # of rows, for one slab
    "slab step": 0.0076,
    "slab sum": 0.35,  # a vector that is stored at the end of a slab
    "slab combine": 0.77,  # of two lines of complex sums
    "row vector": 0.24,  # of a `b` in place
    "streamed vector": 0.29,  # of a `b` in place, from its columns
    "streamed word": 0.007,  # the shuffles for four bytes of that
    # Copies to a buffer
    "copy": 7.2,
    "copied row": 0.84,
    "copied vector": 0.56,
    "copied vector past L1": 0.15,
    "transposed vector": 0.81,
    "transposed word": 0.023,
    "gathered entry": 0.47,
    # Results
    "added vector": 9.5,  # of a chunk's sums, to those of earlier chunks
    "chunk row": 19,  # of split-K
    "written vector": 0.88,
    "turned vector": 0.62,  # that is written to dense columns
    "rounding": 0.44,  # of a vector, to bfloat16
    # Cache lines, by how they are reached
    "prefetched line past L2": 0.27,
    "prefetched line past L3": 1.3,
    "copied line past L2": 2,
    "copied line past L3": 0.98,
    "strided line past L2": 0.85,  # of a `b` that is read down its rows
    "strided line past L3": 0.72,
    "scattered line past L2": 0.041,  # of an `a` that is read across its columns, or in a bundle
    "scattered line past L3": 2.6,
    "stored line past L2": 1,  # straight from the registers
    "stored line past L3": 0.89,
    "written line past L2": 2.8,  # by the epilogue
    "written line past L3": 0.52,
    "jump past L3": 2.4,  # from one short run of memory to another, with no prefetch
}
