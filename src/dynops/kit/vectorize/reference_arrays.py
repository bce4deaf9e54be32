"""The arrays that a vectorized function gets from its reference. They change `np.linalg`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from dynops.compiler.items.linalg import LINALG
from dynops.compiler.items.trees import leaves, rebuilt
from dynops.core.dtypes import Array
from dynops.kit.vectorize import conventions

ELIMINATION_ULPS = 2  # how far an elimination's rounding moves its matrix, roughly
NEARLY_EQUAL = 1e-3  # as a share of the largest value; between such values, rounding may decide
IN_PLACE = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"


class WithOurConventions(np.ndarray[Any, Any]):
    """An array on which `np.linalg` chooses the signs that dynops does.

    Its elements are such arrays too, with no axes, so that a matrix that is built of them is one.
    """

    replacements: ClassVar[Mapping[str, Callable[..., object]]] = conventions.WITH_OUR_CONVENTIONS

    def _adopted(self, x: object) -> object:
        is_plain = type(x) is np.ndarray or isinstance(x, np.number | np.bool_)
        return np.asarray(x).view(type(self)) if is_plain else x

    def _arguments(self, name: str, args: Sequence[Any]) -> Sequence[Any]:
        """What the NumPy function of this name gets in the place of its arguments."""
        return args

    def __getitem__(self, key: Any) -> Any:
        return self._adopted(super().__getitem__(key))

    def __array_function__(
        self,
        func: Callable[..., object],
        types: Iterable[type],
        args: Iterable[Any],
        kwargs: Mapping[str, object],
    ) -> object:
        args = self._arguments(func.__name__, (*args,))
        if own := self.replacements.get(func.__name__):
            found = own(*map(_plain, args), **{name: _plain(x) for name, x in kwargs.items()})
        else:
            found = super().__array_function__(func, types, args, kwargs)
        return rebuilt(found, map(self._adopted, leaves(found)))


def _plain(x: object) -> object:
    return np.asarray(x) if isinstance(x, np.ndarray) else x


def _in_place(name: str) -> Callable[[Array, object], object]:
    """An operator such as `+=`, which must leave a scalar as it is and give a new one."""
    return lambda x, y: getattr(np.ndarray, name)(x, y) if x.ndim else NotImplemented


for _name in map("__i{}__".format, (*IN_PLACE, "lshift", "rshift")):
    setattr(WithOurConventions, _name, _in_place(_name))


class AtOwnPrecision(WithOurConventions):
    """An array on which `np.linalg` errs as it would in single precision.

    NumPy eliminates in double precision whatever the dtype, which would set too high a bar.
    """

    def _arguments(self, name: str, args: Sequence[Any]) -> Sequence[Any]:
        if not (name in (*LINALG, "svd") and args):
            return args
        matrix, *others = args
        noise = np.random.default_rng(0).uniform(-1, 1, np.shape(matrix))
        ulp = np.finfo(dtype := np.result_type(matrix, np.float32)).eps
        return (matrix * (1 + ELIMINATION_ULPS * float(ulp) * noise)).astype(dtype), *others


def _are_repeated(values: Array) -> Array:
    """Which values lie next to another."""
    gaps = abs(values[..., None] - values[..., None, :])
    least = NEARLY_EQUAL * abs(values).max(-1, keepdims=True, initial=0)
    return np.asarray((gaps <= least[..., None]).sum(-1) > 1)


def _are_tied(basis: Array) -> Array:
    """Which columns have two largest entries, of which either may settle the sign."""
    top = abs(basis).max(-2, keepdims=True, initial=0)
    return np.asarray((abs(basis) >= (1 - NEARLY_EQUAL) * top).sum(-2) > 1)


def _disturbed(basis: Array, are_free: Array) -> Array:
    """Change the first columns at random where `are_free`, and turn those that complete them."""
    rng, count = np.random.default_rng(0), are_free.shape[-1]
    first, rest = basis[..., :count], basis[..., count:]
    first = first + are_free[..., None, :] * rng.uniform(1, 2, first.shape)
    rest = rest + are_free[..., None, :].any(-1, keepdims=True) * rng.uniform(1, 2, rest.shape)
    normal = rng.uniform(1, 2, rest.shape[-1:])
    rest = rest - 2 * (rest @ normal)[..., None] * normal / (normal @ normal)
    return np.concatenate([first, rest], -1).astype(basis.dtype)


def _like(found: tuple[Array, ...], *results: Array) -> object:
    """Put other results in the same named tuple."""
    return rebuilt(found, iter(results))


def _other_eigh(a: Array, UPLO: Literal["L", "U"] = "L") -> object:
    """`eigh`, with other vectors wherever values repeat or a sign is a matter of rounding."""
    values, vectors = found = conventions.eigh(a, UPLO)
    return _like(found, values, _disturbed(vectors, _are_repeated(values) | _are_tied(vectors)))


def _other_svd(a: Array, *options: Any, **named: Any) -> object:
    """`svd`, with other vectors wherever values repeat or vanish, or a sign is in doubt."""
    if not isinstance(found := conventions.svd(a, *options, **named), tuple):
        return found
    u, s, vh = found
    with_zero = np.concatenate([s, np.zeros((*s.shape[:-1], 1))], -1)
    are_free = _are_repeated(with_zero)[..., :-1] | _are_tied(u[..., : s.shape[-1]])
    v = _disturbed(vh.swapaxes(-1, -2), are_free)
    return _like(found, _disturbed(u, are_free), s, v.swapaxes(-1, -2))


def _other_qr(a: Array, mode: str = "reduced") -> object:
    """`qr`, with other factors from the first column that depends on those before it."""
    found = conventions.qr(a, mode)
    r = found[1] if isinstance(found, tuple) else found
    diagonal = abs(r.diagonal(0, -2, -1))
    lengths = np.linalg.norm(a, axis=-2)[..., : diagonal.shape[-1]]
    are_free = np.logical_or.accumulate(diagonal <= NEARLY_EQUAL * lengths, -1)
    top = abs(a).max((-2, -1), keepdims=True, initial=0)
    r = r + top * np.triu(_disturbed(np.zeros_like(r).swapaxes(-1, -2), are_free).swapaxes(-1, -2))
    return _like(found, _disturbed(found[0], are_free), r) if isinstance(found, tuple) else r


class WithOtherChoices(WithOurConventions):
    """An array on which `np.linalg` changes every vector that our conventions leave open.

    A result that changes with them is one of several right ones, so it cannot be compared.
    """

    replacements: ClassVar[Mapping[str, Callable[..., object]]] = {
        **conventions.WITH_OUR_CONVENTIONS,
        **{"eigh": _other_eigh, "svd": _other_svd, "qr": _other_qr},
    }
