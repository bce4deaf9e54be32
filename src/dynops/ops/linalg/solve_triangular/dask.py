"""`solve_triangular` on Dask arrays."""

from dynops.ops.linalg.batch.dask import SOLVE_TRIANGULAR as SOLVE_TRIANGULAR
