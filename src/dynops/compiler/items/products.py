"""NumPy's products, on traced arrays. Each is an Einstein sum of two arrays at a time."""

import functools
import itertools
import math
import string
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from dynops.compiler.items import graph
from dynops.compiler.items.promotion import aligned
from dynops.compiler.items.recording import refuse
from dynops.compiler.items.stand_ins import implements, xp
from dynops.compiler.items.traced import Traced, as_traced
from dynops.compiler.items.ufuncs import joined
from dynops.core.dtypes import DType, part_dtype

MOST_FACTORS = 64  # in an einsum, as in NumPy

Labels = Sequence[Hashable]  # one for each axis


def _arranged(a: Traced, labels: Labels, order: Labels) -> Traced:
    """An array with an axis for each label of `order`, of length 1 where it lacks that label."""
    labels = [*labels]
    if len(labels) != a.ndim:
        raise ValueError(f"{a!r} has {a.ndim} axes, but this product gives it {len(labels)}.")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if a.ids.shape[first] != a.ids.shape[second]:
            raise ValueError(f"the axes {first} and {second} of {a!r} must be equally long.")
        a = a.diagonal(0, first, second)
        labels = [each for n, each in enumerate(labels) if n not in (first, second)] + repeated[:1]
    if labels != (present := [label for label in order if label in labels]):
        a = a.transpose([*map(labels.index, present)])
    return a[(*(slice(None) if label in labels else None for label in order), ...)]


def _sum_of_products(a: Traced, b: Traced, kept: int) -> Traced:
    """Multiply arrays of one rank and precision, and sum over all axes after the first `kept`."""
    if a.is_complex or b.is_complex:
        each = functools.partial(_sum_of_products, kept=kept)
        if not (a.is_complex and b.is_complex):
            a, b = (a, b) if a.is_complex else (b, a)
            return joined(each(a.real, b), each(a.imag, b))
        real = each(a.real, b.real) - each(a.imag, b.imag)
        return joined(real, each(a.real, b.imag) + each(a.imag, b.real))
    (a, b), dynamic = aligned([a, b])
    args, summed = [a.node(), b.node()], range(kept, a.ndim)
    if dynamic and dynamic.position >= kept:
        if any(x.shape[axis] != 1 for x in args for axis in summed):
            args = [graph.reduce("add", args, summed)]
        node, dynamic = graph.total("add", args, dynamic.axis), None
    else:
        node = graph.reduce("add", args, summed)
    found = Traced.of(node, None, dynamic)
    return found.with_ids(found.ids.reshape(node.shape[:kept])[()])


def _in_precision(a: Traced, dtype: DType) -> Traced:
    """Convert a factor. A real one stays real, which halves the arithmetic."""
    return a.astype(dtype if a.is_complex else part_dtype(dtype), copy=False)


def contracted(a: Traced, left: Labels, b: Traced, right: Labels, out: Labels) -> Traced:
    """Multiply two arrays, and sum over the labels that `out` lacks. A length of 1 broadcasts."""
    dtype, order = np.result_type(a.dtype, b.dtype), [*dict.fromkeys((*out, *left, *right))]
    if dtype.kind == "b":
        return contracted(a.astype(np.int32), left, b, right, out).astype(bool)
    a, b = _in_precision(a, dtype), _in_precision(b, dtype)
    return _sum_of_products(_arranged(a, left, order), _arranged(b, right, order), len(out))


def _check_meets(a: Traced, left: int, b: Traced, right: int) -> None:
    """Refuse a product whose summed axes, `left` of `a` and `right` of `b`, differ in length."""
    if not (a.ndim and b.ndim) or a.lengths[left] != b.lengths[right]:
        raise ValueError(f"{a!r} and {b!r} cannot be multiplied: the summed axes differ in length.")


@implements(np.matmul, vars(np.linalg).get("matmul"))
def matmul(x1: object, x2: object) -> Traced:
    a, b = as_traced(x1), as_traced(x2)
    _check_meets(a, -1, b, -min(b.ndim, 2))
    rows, columns = ["row"][: a.ndim - 1], ["column"][: b.ndim - 1]
    # The batch axes are labelled from the end, as they broadcast.
    left, right = [*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]
    return contracted(a, left, b, right, [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns])


@implements(np.tensordot)
def tensordot(a: object, b: object, axes: int | Sequence[int | Sequence[int]] = 2) -> Traced:
    a, b = as_traced(a), as_traced(b)
    if not isinstance(axes, Iterable):
        axes = range(-axes, 0), range(axes)
    left, right = [*range(a.ndim)], [*range(a.ndim, a.ndim + b.ndim)]
    for first, second in zip(*map(np.atleast_1d, axes), strict=True):
        _check_meets(a, first, b, second)
        right[second] = left[first]
    return contracted(a, left, b, right, [x for x in left + right if (x in left) != (x in right)])


@implements(np.dot)
def dot(a: object, b: object) -> Traced:
    a, b = as_traced(a), as_traced(b)
    return tensordot(a, b, ([-1], [-min(b.ndim, 2)]) if a.ndim and b.ndim else 0)


@implements(np.inner)
def inner(a: object, b: object) -> Traced:
    return tensordot(a, b, ([-1], [-1]) if as_traced(a).ndim and as_traced(b).ndim else 0)


@implements(np.vdot)
def vdot(a: object, b: object) -> Traced:
    a, b = as_traced(a).conj(), as_traced(b)
    if a.dynamic:
        return tensordot(a, b, (range(a.ndim), range(b.ndim)))
    return dot(a.ravel(), b.ravel())


@implements(np.outer, vars(np.linalg).get("outer"))
def outer(a: object, b: object) -> Traced:
    return tensordot(as_traced(a).ravel(), as_traced(b).ravel(), 0)


@implements(vars(np).get("vecdot"), vars(np.linalg).get("vecdot"))
def vecdot(x1: object, x2: object, *, axis: int = -1) -> Traced:
    a, b = (xp.moveaxis(as_traced(x), axis, -1) for x in (x1, x2))
    return matmul(a.conj()[..., None, :], b[..., None])[..., 0, 0]


implements(vars(np).get("matvec"))(lambda a, x: matmul(a, as_traced(x)[..., None])[..., 0])
implements(np.linalg.multi_dot)(lambda arrays: functools.reduce(dot, arrays))


@implements(np.kron)
def kron(a: object, b: object) -> Traced:
    (x, y), _ = aligned([as_traced(a), as_traced(b)])
    left, right = range(0, 2 * x.ndim, 2), range(1, 2 * x.ndim, 2)
    product = contracted(x, left, y, right, range(2 * x.ndim))
    return product.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@implements(np.cross, vars(np.linalg).get("cross"))
def cross(a: object, b: object, *, axis: int = -1) -> Traced:
    a, b = (xp.moveaxis(as_traced(x), axis, -1) for x in (a, b))
    if (a.lengths[-1], b.lengths[-1]) != (3, 3):
        raise ValueError(f"a cross product needs vectors of 3 numbers, but got {a!r} and {b!r}.")
    terms = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return xp.stack(terms, axis)


@implements(np.trace)
def trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return a.diagonal(offset, axis1, axis2).sum(-1)


@implements(np.linalg.matrix_power)
def matrix_power(a: Traced, n: int) -> Traced:
    _check_meets(a, -1, a, -2)
    if n == 0:
        return xp.full_like(a, np.eye(a.shape[-1]))
    if n < 0 or n == 1:
        return a if n == 1 else matrix_power(as_traced(np.linalg.inv(a)), -n)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _labels(term: str, rank: int) -> list[Hashable]:
    """A term's letters, with negative numbers for the axes that "..." stands for."""
    before, dots, after = term.partition("...")
    if set(before + after) - set(string.ascii_letters):
        raise ValueError(f"einsum cannot read {term!r}.")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


@implements(np.einsum)
def einsum(subscripts: str, *operands: object, optimize: object = False) -> Traced:
    if not isinstance(subscripts, str):
        refuse("np.einsum takes its subscripts as text here, such as 'ij,j->i'.")
    if len(operands) > MOST_FACTORS:
        refuse(f"np.einsum has {len(operands)} operands, but takes at most {MOST_FACTORS}.")
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    arrays = [*map(as_traced, operands)]
    dtype = np.result_type(*(x.dtype for x in arrays))
    factors = [(x, _labels(t, x.ndim)) for x, t in zip(arrays, terms.split(","), strict=True)]
    used = [label for _, labels in factors for label in labels]
    if not arrow:
        result = "..." + "".join(sorted(x for x in used if type(x) is str and used.count(x) == 1))
    batch_rank = len({label for label in used if isinstance(label, int)})
    out = _labels(result, len(result.replace("...", "")) + batch_rank)
    if {*out} - {*used} or len({*out}) < len(out) or (batch_rank and "..." not in result):
        raise ValueError(f"einsum cannot give {result!r} from {terms!r}.")
    if len(factors) > 1:
        return _contracted_in_pairs([(_in_precision(x, dtype), own) for x, own in factors], out)
    whole = _arranged(*factors[0], [*dict.fromkeys((*out, *used))])
    summed = tuple(range(len(out), whole.ndim))
    return whole.sum(summed, dtype) if summed else whole


def _contracted_in_pairs(factors: list[tuple[Traced, Labels]], out: Labels) -> Traced:
    """Contract several arrays. The next pair is always the one with the least arithmetic."""
    lengths = {x: n for a, own in factors for x, n in zip(own, a.ids.shape, strict=False) if n > 1}

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(lengths.get(x, 1) for x in {x for n in pair for x in factors[n][1]})

    while len(factors) > 1:
        first, second = min(itertools.combinations(range(len(factors)), 2), key=cost)
        (b, right), (a, left) = factors.pop(second), factors.pop(first)
        later = {*out, *(label for _, labels in factors for label in labels)}
        kept = [x for x in dict.fromkeys((*left, *right)) if x in later] if factors else out
        factors.append((contracted(a, left, b, right, kept), kept))
    return factors[0][0]
