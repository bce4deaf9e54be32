"""`log_mel` of a Dask array, as for the other feature operators."""

from dynops.ops.audio.features.dask import chunked as LOG_MEL  # noqa: F401
