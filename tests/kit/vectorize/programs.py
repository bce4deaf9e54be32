"""Random small functions of one item, as source text.

A function is grown a line at a time. Each line is run by NumPy on the items, which tells its shape
and dtype. A line is dropped if it is badly conditioned, which a second run on slightly different
inputs shows, since rounding could then explain any difference.
"""

import re
import warnings
from typing import NamedTuple

import numpy as np

import dynops
from tests.kit.vectorize.support import normal

ITEMS = 19  # more than a vector's lanes
STEPS = 67  # the length of the dynamic axis, which is more than a chunk. No other axis is this long
MOST_ELEMENTS = 2500
NUDGE = 4  # in units in the last place
MOST_GROWTH = 200  # of that nudge, relative to an item's largest number

# a, b and c are any arrays, m is a square matrix, and k is an axis of a.
LINES = """
a + b; a - b; a * b; a / (abs(b) + 1); -a; a * 0.3; 2 - a; a**2; abs(a); a.conj(); a.real; a * 1j
np.sin(a); np.tanh(a); np.exp(-abs(a)); np.sqrt(abs(a) + 1); np.log1p(abs(a)); np.hypot(a, b)
np.maximum(a, b); np.clip(a, -1, 1); np.where(a > b, b, c); a > 0; np.isnan(a); a & b; a // 2; a % 3
a.astype(np.float32); a.astype(np.float64); np.arctan2(a, abs(b) + 1); np.nan_to_num(a); np.sign(a)
a @ b; a @ b; a.T @ a; a @ a.T; a @ m; m @ a; np.outer(a, b); np.vdot(a, b); np.trace(m)
np.einsum('i...,i...->...', a, b); np.einsum('ij,jk,kl->il', a, m, b); np.tensordot(a, b, (0, 0))
a.sum(); a.sum(k); a.mean(k, keepdims=True); a.max(k); a.min(); a.var(k); a.argmax(k); a.any(k)
a.cumsum(k); np.cos(a).prod(k); np.linalg.norm(a, axis=k); np.sort(a, k)
a - a.mean(k, keepdims=True)
a.T; a[0]; a[..., -1]; a[::-1]; a[1:]; a[..., ::2]; a[None]; a[..., None]; a.ravel(); np.diag(a)
np.tril(a); np.roll(a, 1, k); np.stack([a, b], k); np.concatenate([a, b], k); np.moveaxis(a, k, -1)
assigned(a, b, 0); assigned(a, b, (..., slice(1, None))); assigned(a, b, a > 0); through_view(a, b)
a[(b > 0).sum() % len(a)]; assigned(a, b, (c > 0).sum() % len(a))
a[b.argsort(kind='stable')[:2] % len(a)]
np.linalg.solve(definite(m), a); np.linalg.inv(definite(m)); np.linalg.cholesky(definite(m))
np.linalg.det(definite(m)); np.linalg.slogdet(definite(m))[1]; np.linalg.solve(definite(m), m)
smoothed(a, b)[0]; smoothed(a, b)[1]; filtered(a, m); halved(a, b); summed_halves(a)
"""
TEMPLATES = [each for line in LINES.strip().split("\n") for each in line.split("; ")]


def assigned(a, b, key):
    a = a.copy()
    a[key] = b.real
    return a


def through_view(a, b):
    a = a.copy()
    view = a.T[::2]
    view *= b
    return a


def definite(m):
    m = np.nan_to_num(m)
    return m @ m.conj().T / (1 + (abs(m) ** 2).sum()) + np.eye(len(m), dtype=np.float32)


def smoothed(a, b):
    def step(carry, x):
        return (carry + x * b) / 2, carry - x

    return dynops.scan(step, a.mean(0) * b, a)


def filtered(a, m):
    def step(carry, x):
        return (np.tanh(m @ carry / len(m)) + x,) * 2

    return dynops.scan(step, m[0] * 0.5 * a.mean(0), a)[1]


def halved(a, b):
    def body(carry):
        return carry[0] / 2, carry[1] + b

    return dynops.while_loop(lambda carry: abs(carry[0]).max() > 0.3, body, (a / 1, b + b))[1]


def summed_halves(a):
    return dynops.scan(lambda total, x: (total + halved(x, x), None), 0, a)[0]


class Program(NamedTuple):
    """A function, its arguments with one batch axis, and whether it may take STEPS as dynamic."""

    source: str
    function: object
    arguments: list
    is_dynamic: bool


def _arguments(rng, is_dynamic):
    n, m = rng.choice([1, 2, 3, 4, 5, 9, 13], 2).tolist()
    real = str(rng.choice(["float32", "float64"]))
    dtypes = [real] * 6 + [np.result_type(real, "F").name, "float32", "int32", "int64", "bool"]
    shapes = [(n, n), (n,), [(), (m,), (m, n), (n, m), (2, n, n)][rng.integers(5)]]
    shapes += [(STEPS, n), (STEPS,)] * is_dynamic
    arrays = [normal((ITEMS, *shape), rng.choice(dtypes), rng.integers(999)) for shape in shapes]
    for array in arrays:
        if array.dtype.kind == "f" and rng.random() < 0.3:
            array.flat[rng.integers(array.size)] = np.nan
    return arrays


def _nudged(array, rng):
    if array.dtype.kind not in "fc":
        return array
    change = NUDGE * np.finfo(np.float32).eps * rng.uniform(-1, 1, array.shape)
    return (array * (1 + change)).astype(array.dtype)


def _is_steady(values, nudged):
    if values.dtype.kind not in "fc":
        return np.array_equal(values, nudged)
    size, error = (
        np.nan_to_num(abs(x)).reshape(ITEMS, -1).max(1) for x in (values, values - nudged)
    )
    return (error <= MOST_GROWTH * np.finfo(np.float32).eps * size).all() and size.max() < 1e6


def _evaluated(line, variables):
    """A line's values for all the items, or None if NumPy objects or they are of no use."""
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
            items = ({name: x[n] for name, x in variables.items()} for n in range(ITEMS))
            values = np.stack([eval(line, globals(), item) for item in items])
    except (ValueError, TypeError, IndexError, Warning):
        return None
    is_usable = 0 < values[0].size <= MOST_ELEMENTS and values.dtype != np.float16
    return values if is_usable and values.shape.count(STEPS) < 2 else None


def _is_supported(template, a, b, c, m):
    """Whether a line keeps to the stated limits on complex numbers and dynamic axes."""
    used = [x for name, x in zip("abcm", (a, b, c, m), strict=True) if name in _names(template)]
    needs_order = (">", "max", "min", "clip", "sort", "sign")
    if any(x.dtype.kind == "c" for x in used) and any(word in template for word in needs_order):
        return False
    if any(x.dtype.kind not in "fc" for x in used) and "definite" in template:
        return False
    if ("k" in _names(template) and a.ndim == 1) or ("argsort" in template and b.ndim == 1):
        return False  # NumPy lets a scalar have the axis 0
    if template == "assigned(a, b, a > 0)" and b.ndim > 1:
        return False
    if not any(STEPS in x.shape for x in used):
        return True
    if template.startswith(("smoothed", "filtered", "summed_halves")):
        return a.shape[1:2] == (STEPS,) and STEPS not in b.shape
    cuts = (
        "[0] [1:] -1] ::  len( ravel diag tril roll concat sort assigned through halved solve outer"
    )
    return not any(word in template for word in cuts.split())


def _names(template):
    return compile(template, "", "eval").co_names


def random_program(seed, length=10):
    """A function of so many lines, which returns some of its variables."""
    rng = np.random.default_rng(seed)
    arguments = _arguments(rng, is_dynamic := bool(rng.random() < 0.4))
    variables = {f"x{n}": array for n, array in enumerate(arguments)}
    nudged = {name: _nudged(array, rng) for name, array in variables.items()}
    lines = [f"def function({', '.join(variables)}):"]
    while len(lines) <= length:
        template, names = TEMPLATES[rng.integers(len(TEMPLATES))], [*variables]
        squares = [x for x in names if variables[x].shape[1:] == variables[x].shape[1:2] * 2 != ()]
        for _ in range(8):  # operands that fit are rare for some lines
            a, b, c = rng.choice(names + names[-3:], 3)
            own = {"a": a, "b": b, "c": c, "m": rng.choice(squares)}
            k = int(rng.integers(max(1, variables[a].ndim - 1)))
            if not _is_supported(template, *map(variables.get, own.values())):
                continue
            line = _filled(template, own | {"k": k})
            values = _evaluated(line, variables)
            others = None if values is None else _evaluated(line, nudged)
            if others is not None and _is_steady(values, others):
                name = f"x{len(variables)}"
                variables[name], nudged[name] = values, _nudged(others, rng)
                lines.append(f"{name} = {line}")
                break
    new = [*variables][len(arguments) :]
    lines.append(f"return {', '.join(x for x in new if x in new[-2:] or rng.random() < 0.6)}")
    source, scope = "\n    ".join(lines), dict(globals())
    exec(source, scope)
    return Program(source, scope["function"], arguments, is_dynamic)


def _filled(template, names):
    return re.sub(r"(?<![\w.',>])[abcmk](?![\w'])", lambda found: str(names[found[0]]), template)
