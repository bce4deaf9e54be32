"""What the forward and the backward pass share."""

import numpy as np

from dynops import tl


def check(x, weight):
    if x.shape[-1:] != weight.shape:
        raise ValueError(f"x has shape {x.shape}, but its last axis must match {weight.shape}.")


def centred(buffer, source, eps):
    """A row less its mean, and what to scale that by.

    Two passes: the mean of the squares less the square of the mean would cancel.
    """
    row = tl.copy_in(buffer, source, pad=None)
    row -= tl.sum(row) / row.size
    return row, 1 / tl.sqrt(tl.sum(row * row) / row.size + eps)


def normalised(x, eps):
    """The reference for those, multiplied; and the scale."""
    x = x - x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return x * scale, scale
