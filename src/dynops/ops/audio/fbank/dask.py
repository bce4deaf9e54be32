"""`fbank` of a Dask array, as for the other feature operators."""

from dynops.ops.audio.features.dask import chunked as FBANK  # noqa: F401
