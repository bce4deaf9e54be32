"""The events that the cost model counts, and the nanoseconds of each on one core.

The times were fitted by `benchmarks/cost_fit.py`, on AMD Zen 3 with 256 and with 128 bits. Only
their ratios matter to a choice, and they never change a result.
"""

NANOSECONDS = {
    # In any microkernel
    "fma": 0.13,  # of a vector; or a load, if a step has more of those
    "stall": 0.03,  # an FMA's time that is lost, for lack of independent sums
    "conversion": 0.0079,  # of a vector of `b`, as it is loaded
    # In the direct strategy
    "direct block": 14,
    "direct visit": 0.59,  # to a register tile
    "direct load": 0.017,  # beyond a packed operand's
    "direct store": 0.53,
    "converted broadcast": 0.16,
    "vector from L2": 0.061,
    "far step": 0.31,  # along K, to another page
    # In the lanes and the narrow strategies
    "bundle": 29,
    "lanes fma": 0.37,
    "narrow vector": 0.61,  # of `a`, through its buffer
    # In the blocked and the streaming strategies
    "tile": 31,
    "group": 10,  # of rows, for one slab
    "slab step": 0.033,
    "slab sum": 0.16,  # a vector that is stored at the end of a slab
    "slab combine": 1.1,  # of two lines of complex sums
    "row vector": 0.26,  # of a `b` in place
    "streamed vector": 0.37,  # of a `b` in place, from its columns
    "streamed word": 0.0023,  # the shuffles for four bytes of that
    # Copies to a buffer
    "copy": 7.8,
    "copied row": 0.77,
    "copied vector": 0.61,
    "copied vector past L1": 0.12,
    "transposed vector": 0.89,
    "transposed word": 0.023,
    "gathered entry": 0.38,
    # Results
    "added vector": 8,  # of a chunk's sums, to those of earlier chunks
    "chunk row": 19,  # of split-K
    "written vector": 1.1,
    "turned vector": 0.62,  # that is written to dense columns
    "rounding": 0.39,  # of a vector, to bfloat16
    # Cache lines, by how they are reached
    "prefetched line past L2": 0.12,
    "prefetched line past L3": 1.4,
    "copied line past L2": 1.7,
    "copied line past L3": 1.3,
    "strided line past L2": 0.85,  # of a `b` that is read down its rows
    "strided line past L3": 0.62,
    "scattered line past L2": 0.0012,  # of an `a` that is read across its columns, or in a bundle
    "scattered line past L3": 2.9,
    "stored line past L2": 0.93,  # straight from the registers
    "stored line past L3": 1.2,
    "written line past L2": 2.8,  # by the epilogue
    "written line past L3": 0.48,
    "jump past L3": 2.7,  # from one short run of memory to another, with no prefetch
}
