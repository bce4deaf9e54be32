"""Cofactors, which are the gradient of `det`, from differentiable PyTorch operations.

They are the determinant times the transposed inverse. That product is accurate however nearly
singular the matrix is, because both come from the same LU. It fails only where the determinant is
zero or out of range. Such a hard matrix is balanced by powers of two, so that its own scaling makes
no difference. If it is singular, it is also nudged in float64, once each way. Cofactors are
polynomials in the entries, so the mean of the two results is off by only the square of the nudge.
"""

import math

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

from dynops.ops.linalg.det.op import det, logdet_gradient, slogdet
from dynops.runtime.arrays import needs_dispatcher

NUDGE = 2.0**-30  # far above float64's rounding, with a square far below it
NOISE = 2.0**-46  # relative to a balanced matrix's largest cofactor
TWO_RANKS_SHORT = 1.9999  # twice the nudge doubles the determinant once for each missing rank
RIDGE = 1e-6  # settles the common factor that rows and columns could pass between them
LARGEST_SHIFT = 1000  # binades, in one multiplication


def scaled_cofactors(a: Tensor, determinant: Tensor, scale: Tensor) -> Tensor:
    """Return the conjugates of each matrix's cofactors, times its scale."""
    a = a.to(determinant.dtype)
    is_traced = torch.compiler.is_compiling() or needs_dispatcher(determinant)
    is_followed = torch.is_grad_enabled() or torch._C._are_functorch_transforms_active()
    if is_traced and not (is_followed or forward_ad._current_level >= 0):
        return _cofactors_node(a, determinant, scale)
    return _cofactors(a, determinant, scale, is_traced=is_traced)


def _cofactors(a: Tensor, determinant: Tensor, scale: Tensor, *, is_traced: bool) -> Tensor:
    """Balance and nudge the hard matrices, or all of them if their values cannot be seen."""
    size = determinant.detach().abs()
    is_hard = (size < torch.finfo(size.dtype).tiny) | size.isinf()
    is_known = not (is_traced or (a.is_cuda and torch.cuda.is_current_stream_capturing()))
    if not a.shape[-1] or (is_known and not _with_mapped_axes(is_hard).any()):
        return _from_inverse(a, determinant, scale)

    mask, identity = is_hard[..., None, None], torch.eye(a.shape[-1], device=a.device).to(a.dtype)
    easy = _from_inverse(a.where(~mask, identity), determinant.where(~is_hard, 0), scale)
    if is_known and not torch._C._are_functorch_transforms_active():
        hard = torch.zeros_like(a).masked_scatter(mask, _nudged_cofactors(a[is_hard]))
    else:
        hard = _nudged_cofactors(a.where(mask, identity))
    scale = scale[..., None, None]
    is_wanted = mask & ((scale != 0) | hard.isfinite())  # zero times an overflow is still zero
    return easy + hard.where(is_wanted, 0) * scale


@torch.library.custom_op("dynops::cofactors", mutates_args=())
def _cofactors_node(a: Tensor, determinant: Tensor, scale: Tensor) -> Tensor:
    """Compute cofactors as one node of a compiled graph, which finds hard matrices as it runs."""
    return _cofactors(a, determinant, scale, is_traced=False).contiguous()


@_cofactors_node.register_fake
def _(a: Tensor, determinant: Tensor, scale: Tensor) -> Tensor:
    return a.new_empty(a.shape)


def _with_mapped_axes(x: Tensor) -> Tensor:
    """The plain tensor under `torch.func`'s wrappers, with the items of every `vmap`."""
    while _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
    return x


def _from_inverse(a: Tensor, determinant: Tensor, scale: Tensor) -> Tensor:
    """The scaled cofactors of matrices whose determinants are in range."""
    # The determinant multiplies last: as a right-hand side, it could leave the range on the way.
    return logdet_gradient(a, scale) * determinant.conj()[..., None, None]


def _nudged_cofactors(a: Tensor) -> Tensor:
    """The conjugates of the cofactors of any matrices, singular or not."""
    wide, n = a.to(torch.promote_types(a.dtype, torch.float64)), a.shape[-1]
    rows, columns = _balancing_exponents(wide.detach().abs())
    balanced = _shifted(wide, -rows - columns)
    counting = torch.arange(1, n + 1, dtype=torch.float64, device=a.device)
    patternless = torch.sin(counting[:, None] * (counting**2 + 0.5))
    sizes = balanced.detach().abs()
    # Balancing can change the pivots, and with them whether rounding hides a zero.
    signs = slogdet(torch.stack([wide, balanced]).detach()).sign
    is_singular = (signs == 0).any(0)[..., None, None]
    nudge = NUDGE * patternless * sizes.where(sizes != 0, 1) * is_singular
    both = torch.stack([balanced + nudge, balanced - nudge])

    # Even a balanced determinant can be out of range, so its exponent is shared among the rows.
    once, twice = slogdet(torch.stack([both[0], both[0] + nudge]).detach()).logabsdet / math.log(2)
    exponent = once.nan_to_num(0, 0, 0).round()
    shares = ((exponent[..., None, None] + counting[:, None] - 1) / n).floor()
    both, rows = _shifted(both, -shares), rows + shares
    cofactors = logdet_gradient(both, det(both).conj()).mean(0)

    # Unbalancing could make a zero's rounding error the largest entry. Its derivatives stay.
    sizes = cofactors.detach().abs()
    are_all_zero = (twice - once > TWO_RANKS_SHORT)[..., None, None]
    is_noise = is_singular & (are_all_zero | (sizes < NOISE * sizes.amax((-2, -1), keepdim=True)))
    cofactors = cofactors - cofactors.detach().where(is_noise, 0)
    whole = (rows + columns.mT).sum(-2, keepdim=True)
    return _shifted(cofactors, whole - rows - columns).to(a.dtype)


def _balancing_exponents(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Exponents for the rows and the columns, whose sums fit those of the nonzero entries.

    The fit is by least squares (Curtis and Reid's scaling). Unlike scaling by the largest entries,
    it balances a matrix in the same way whatever its rows and columns were multiplied by.
    """
    is_entry = ((sizes > 0) & sizes.isfinite()).to(sizes.dtype)
    exponents = sizes.where(is_entry != 0, 1).log2()
    in_row, in_column = is_entry.sum(-1, keepdim=True), is_entry.sum(-2, keepdim=True)
    averaging = is_entry / in_row.clamp(min=1)

    def row_means(values: Tensor) -> Tensor:
        return (averaging * values).sum(-1, keepdim=True)

    normal = torch.diag_embed(in_column[..., 0, :] + RIDGE) - is_entry.mT @ averaging
    inverse = logdet_gradient(normal, torch.ones_like(normal[..., 0, 0]))  # it is symmetric
    columns = (is_entry * (exponents - row_means(exponents))).sum(-2, keepdim=True) @ inverse
    rows = row_means(exponents - columns)
    # A line of zeros counts as the smallest, so that its nudge stays small beside all the others.
    rows = rows.where(in_row != 0, rows.amin(-2, keepdim=True))
    columns = columns.where(in_column != 0, columns.amin(-1, keepdim=True))
    return rows.round(), columns.round()


def _shifted(x: Tensor, exponents: Tensor) -> Tensor:
    """Multiply by powers of two, in two steps: a power itself may be out of range."""
    half = (exponents / 2).trunc().clamp(-LARGEST_SHIFT, LARGEST_SHIFT)
    return x * half.exp2() * (exponents - half).clamp(-LARGEST_SHIFT, LARGEST_SHIFT).exp2()
