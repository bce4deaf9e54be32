"""The named tuples that the decompositions return. Their fields are those of `numpy.linalg`."""

from typing import Generic, NamedTuple

from dynops.runtime.arrays import ArrayT


class EighResult(NamedTuple, Generic[ArrayT]):
    """What `eigh` returns."""

    eigenvalues: ArrayT
    eigenvectors: ArrayT


class SVDResult(NamedTuple, Generic[ArrayT]):
    """What `svd` returns."""

    U: ArrayT
    S: ArrayT
    Vh: ArrayT


class QRResult(NamedTuple, Generic[ArrayT]):
    """What `qr` returns."""

    Q: ArrayT
    R: ArrayT


class LstsqResult(NamedTuple, Generic[ArrayT]):
    """What `lstsq` returns."""

    solution: ArrayT
    residuals: ArrayT
    rank: ArrayT
    singular_values: ArrayT
