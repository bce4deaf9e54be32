"""The compiler behind `dynops.vectorize`: NumPy code for one item becomes a kernel for a batch.

An item is what one call of the user's function sees. The kernel gives each item a lane of a vector,
or a thread of a GPU, so an item's arithmetic is scalar and its bits depend on no other item.

    tracing      `tracing.py` runs the function on the arrays of `traced.py`, and `recording.py`
                 keeps the run's nodes. `purity.py` finds its side effects, and `watching.py`
                 changes in what it captures
    its library  `stand_ins.py` lists what it may call, which is in `ufuncs.py`, `complexes.py`,
                 `moves.py`, `indexing.py`, `products.py`, `reductions.py` and `linalg.py`.
                 `control.py` has its loops, and `inlining.py` its calls of other such functions
    the graph    `graph.py` has operations on whole, real arrays, and `loops.py` loops of them.
                 `derivatives.py` differentiates them, by the rules of `partials.py`
    routines     `routines.py` makes a node of an algorithm such as the LU, which is written in the
                 loops of `code.py` and the numbers of `scalars.py`
    stages       `stages.py` takes out what all items share, and the constants
    lowering     `schedule.py` orders the work into passes, and `lowering.py` emits them with the
                 `states.py` that they change. `operations.py`, `sums.py` and `functions.py` emit
                 each node, on the arrays of `storage.py`
    devices      `kernels.py` computes a bundle. `cpu.py` and `gpu.py` bring the items in and out

The lowering is imported only when the code cache misses.
"""
