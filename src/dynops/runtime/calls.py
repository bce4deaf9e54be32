"""Making a plan from users' arguments, and the one-call form: a look-up, and then its run."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dynops.core.errors import Error
from dynops.core.operator import Operator
from dynops.core.prototype import Operand
from dynops.core.spec import Formatted, Spec, address, data_of, spec_of
from dynops.core.tables import Dependents
from dynops.runtime.arrays import as_array, as_input
from dynops.runtime.plan import Plan, as_outs, hand_back
from dynops.runtime.threads import checked_count, get_num_threads

PLANS: Dependents[Plan] = Dependents(entries=256)


def make_plan(
    operator: Operator,
    inputs: Sequence[Any],
    attributes: dict[str, Any],
    out: Any,
    threads: int | None,
    *,
    also_c_order: bool = False,
) -> Plan:
    prototype, name = operator.prototype, operator.name
    arguments = prototype.bind(inputs, attributes)
    for operand in prototype.inputs:
        if not _is_absent_or_preset(operand, arguments[operand.name]):
            arguments[operand.name] = _as_spec(arguments[operand.name], name, operand.name)
    outs = [] if out is None else as_outs(name, out, len(prototype.outputs))
    out_specs = [_as_spec(value, name, "out", written=True) for value in outs]
    threads = get_num_threads() if threads is None else checked_count(f"{name}: threads", threads)
    return Plan(operator, arguments, out_specs, threads, also_c_order)


def _is_absent_or_preset(operand: Operand, value: Any) -> bool:
    return value is None or (isinstance(value, str) and bool(operand.presets))


def _as_spec(value: Any, operator: str, name: str, *, written: bool = False) -> Spec:
    if isinstance(value, Spec):
        return value
    if written:
        return spec_of(as_array(value, operator, name, written=True))
    return spec_of(as_input(value, operator, name))


@functools.lru_cache(256)
def _are_constant(kinds: tuple[type, ...]) -> bool:
    """Whether attributes of these types can be part of a key. A 0-d tensor can change, for one."""
    constant = (int, float, str, type(None), type, np.generic, np.dtype)
    return all(issubclass(kind, constant) or kind.__name__ == "dtype" for kind in kinds)


def _with_tuples(attributes: dict[str, Any]) -> tuple[dict[str, Any], tuple[type, ...]]:
    """Lists as tuples, and the types of their items in place of their own."""
    frozen = {name: tuple(v) if type(v) is list else v for name, v in attributes.items()}
    items = (item for v in frozen.values() for item in (v if type(v) is tuple else (v,)))
    return frozen, tuple(map(type, items))


def run_call(
    operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any], out: Any
) -> Any:
    """Look up or make the plan for these arguments, and run it."""
    prototype, threads = operator.prototype, get_num_threads()
    name = prototype.name
    # 400.0 == 400 and 1 == True, but only one of each is valid: so the key holds types too.
    kinds = tuple(map(type, attributes.values()))
    if list in kinds or tuple in kinds:
        attributes, kinds = _with_tuples(attributes)
    key = [operator, threads, kinds, *attributes, *attributes.values()]
    if float in kinds:  # 0.0 == -0.0
        key.append(repr(attributes))
    arrays: list[Any] = []
    addresses = []
    try:
        for value in inputs:
            if type(value) is not np.ndarray:
                operand = prototype.inputs[len(arrays)]
                if not _is_absent_or_preset(operand, value):
                    value = as_input(value, name, operand.name)
            if type(value) is np.ndarray:
                key += value.shape, value.dtype, value.strides
                addresses.append(address(value))
            elif isinstance(value, Formatted):
                key.append(spec_of(value))
                addresses.append(address(data_of(value)))
            else:
                key.append(value)
                addresses.append(0)
            arrays.append(value)
        for value in () if out is None else as_outs(name, out, len(prototype.outputs)):
            value = as_array(value, name, "out", written=True)
            key += value.shape, value.dtype, value.strides
    except Error:
        prototype.bind(inputs, attributes)  # a missing argument is reported before all else
        raise

    recipe = operator, arrays, attributes, out, threads
    found = (
        PLANS.get(tuple(key), make_plan, *recipe) if _are_constant(kinds) else make_plan(*recipe)
    )
    if out is not None:
        return found.run(*arrays, out=out)
    # The key has shown that the inputs fit, which is all that `run` would check.
    return hand_back(inputs[0], found._run_matching(addresses))
