"""Gradients."""

import functools

import torch
from torch import Tensor

from dynops.ops.matmul.op import matmul


def summed_product(first: Tensor, second: Tensor, like: Tensor) -> Tensor:
    """Summed over the axes that were broadcast, and only then rounded."""
    if like.ndim == 2 and first.shape[:-2] == second.shape[:-2] != ():
        first, second = first.mT.flatten(0, -2).mT, second.flatten(0, -2)
    return matmul(first, second, out_dtype=sum_dtype(first, second)).sum_to_size(like.shape)


def sum_dtype(*factors: Tensor) -> torch.dtype:
    return functools.reduce(torch.promote_types, (x.dtype for x in factors), torch.float32)
