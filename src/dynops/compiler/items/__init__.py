"""The compiler behind `dynops.vectorize`: NumPy code for one item becomes a kernel for a batch.

An item is what one call of the user's function sees. The kernel gives each item a lane of a vector,
or a thread of a GPU, so an item's arithmetic is scalar and its bits depend on no other item.

    tracing      `tracing.py` runs the function on the stand-ins for arrays of `traced.py`.
                 `purity.py` finds its side effects, and `watching.py` changes in what it captures
    its library  `ufuncs.py`, `complexes.py`, `moves.py`, `indexing.py`, `products.py`,
                 `reductions.py` and `control.py` hold what it may call
    the graph    `graph.py`: operations on whole, real arrays. `derivatives.py` makes more graphs
    stages       `stages.py` takes out what all items share, and the constants
    lowering     `lowering.py` orders the work into loops, and `operations.py` emits each node on the
                 arrays of `storage.py`. `routines.py` serves algorithms such as the LU
    devices      `cpu.py` with `copying.py`, and `gpu.py`, bring the items in and the results out

The lowering is imported only when the code cache misses.
"""
