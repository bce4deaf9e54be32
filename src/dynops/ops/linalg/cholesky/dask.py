"""The Cholesky factors of a Dask array: only its batch axes are cut."""

from functools import partial

from dynops.ops.linalg.solve.dask import chunked
from dynops.ops.linalg.solve.failure import NOT_DEFINITE

CHOLESKY = partial(chunked, NOT_DEFINITE)
