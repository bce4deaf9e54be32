"""The references, costs and sample calls of the operators that solve systems."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from dynops.core.dtypes import Array, parts
from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.operands import RESULTS, near_identity
from dynops.ops.linalg.lu.reference import triangulated
from dynops.ops.linalg.substitution.settings import INVERSES, solution_specs


def solution_flops(call: Call) -> int:
    a, (x,) = call.inputs["a"], solution_specs(call)
    per_row = x.size if call.operator == "solve_triangular" else 2 * a.size // 3 + 2 * x.size
    return parts(x.dtype) ** 2 * per_row * a.shape[-1]


def textbook_solve(a: Array, b: Array) -> Array:
    """Solve by elimination and back substitution, in the inputs' precision."""
    n, batch = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    both = np.concatenate([np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)], -1)
    with np.errstate(all="ignore"):
        w, _ = triangulated(both)
        for k in reversed(range(n)):
            w[..., k, n:] /= w[..., k, k, None]
            w[..., :k, n:] -= w[..., :k, k, None] * w[..., None, k, n:]
    return w[..., n:]


def reference(
    method: Callable[[Array, Array], Array], call: Call, inputs: Mapping[str, Array]
) -> tuple[Array, ...]:
    """Compute the result of any of the four operators, given a function that solves a x = b."""
    a = inputs["a"]
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    if call.operator == "solve_triangular":
        a = np.triu(a) if call.attributes["upper"] else np.tril(a)
        a = np.where(identity != 0, identity, a) if call.attributes["unitriangular"] else a
    b = identity if call.operator in INVERSES else inputs["b"]
    columns = b[:, None] if b.ndim == 1 else b
    x = method(a, columns[(None,) * (a.ndim - columns.ndim)])  # NumPy 1 would see vectors
    if call.operator == "logdet_gradient":
        return (inputs["scale"][..., None, None] * x.swapaxes(-1, -2).conj(),)
    return (x[..., 0] if b.ndim == 1 else x,)


def system_case(
    a: tuple[int, ...], b: tuple[int, ...], dtype: str = "float32", /, **attributes: bool
) -> Case:
    return Case((Spec(a, dtype), Spec(b, dtype)), attributes)


def solution_samples(**required: bool) -> Samples:
    """The samples of an operator with a `b`.

    Every call is given the `required` attributes. In every other case, they are true.
    """
    shapes = (
        ((3, 70, 3, 3), (70, 3, 2), "float32"),  # lanes
        ((37, 6, 6), (6,), "complex64"),
        ((2, 1, 9, 9), (3, 9, 150), "float64"),  # lanes, across columns
        ((5, 3, 3), (5, 3, 0), "float32"),
        ((7, 67, 67), (7, 67, 5), "float32"),  # resident
        ((201, 201), (2, 201, 77), "float64"),  # blocked
    )
    cases = [
        system_case(*each, **dict.fromkeys(required, number % 2 == 1))
        for number, each in enumerate(shapes)
    ]
    case = partial(system_case, **required)
    refusals = [
        Refusal(Case((Spec((2, 2), "float32"),), required), MissingArgumentError, "b is required"),
        Refusal(case((2, 3), (2,)), InvalidValueError, "must be equally long"),
        Refusal(case((3, 3), (2, 1)), InvalidValueError, "a has 3 rows, but b has 2"),
        Refusal(case((5, 3, 3), (5, 3)), InvalidValueError, "pass b[..., None]"),
        Refusal(case((2, 1, 1), (3, 1, 1)), InvalidValueError, "do not broadcast"),
    ]
    return Samples(cases, refusals, [case((10_000, 16, 16), (10_000, 16, 4))])


def solver(function: Callable[..., object], **own: object) -> OpDef:
    """Make the record of an operator that solves systems. `own` has the rest of its fields."""
    return OpDef.built_in(
        function,
        Operand(RESULTS),
        reference=partial(reference, np.linalg.solve),
        baseline=partial(reference, textbook_solve),
        generators={"a": near_identity},
        **own,
    )
