"""The gradient of one factor of a matrix product, for matmul and for the operators that solve."""

import functools

import torch
from torch import Tensor

from dynops.ops.matmul.op import matmul


def summed_product(first: Tensor, second: Tensor, like: Tensor) -> Tensor:
    """Multiply two matrices, and sum over the batch axes along which `like` was broadcast.

    The result is left in the dtype of the sums, so that it is rounded only once.
    """
    if like.ndim == 2 and first.shape[:-2] == second.shape[:-2] != ():
        first, second = first.mT.flatten(0, -2).mT, second.flatten(0, -2)
    return matmul(first, second, out_dtype=sum_dtype(first, second)).sum_to_size(like.shape)


def sum_dtype(*factors: Tensor) -> torch.dtype:
    """The dtype in which products of these tensors are summed: at least float32."""
    return functools.reduce(torch.promote_types, (x.dtype for x in factors), torch.float32)
