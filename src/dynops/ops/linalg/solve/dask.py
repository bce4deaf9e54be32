"""`solve` on Dask arrays."""

from dynops.ops.linalg.batch.dask import SOLVE as SOLVE
