"""The Cholesky factors of a Dask array: only its batch axes are cut."""

from dynops.ops.solve.dask import chunked

CHOLESKY = chunked
