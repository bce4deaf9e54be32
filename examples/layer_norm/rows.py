"""What the forward and the backward pass share."""

import numpy as np

from dynops import tl


def check(x, weight):
    if x.shape[-1:] != weight.shape:
        raise ValueError(f"x has shape {x.shape}, but its last axis must match {weight.shape}.")


def normalise(x, eps):
    """A row with mean 0 and variance 1, as an expression; and what it is scaled by.

    Two passes: the mean of the squares less the square of the mean would cancel.
    """
    centred = x - tl.sum(x) / x.size
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / x.size + eps)
    return centred * scale, scale


def normalised(x, eps):
    """The same in NumPy."""
    x = x - x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return x * scale, scale
