"""`cholesky` on Dask arrays."""

from dynops.ops.linalg.batch.dask import CHOLESKY as CHOLESKY
