"""`inv` on Dask arrays."""

from dynops.ops.linalg.batch.dask import INV as INV
