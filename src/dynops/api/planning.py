"""Phase one as users see it, and the way that each one-call function takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynops.api.registry import Source, find_operator
from dynops.core.operator import Authored, Operator
from dynops.runtime.arrays import is_lazy, is_traced
from dynops.runtime.calls import make_plan, run_call
from dynops.runtime.plan import Plan


def plan(
    operator: Source | Operator | Authored,
    /,
    *inputs: Any,
    out: Any = None,
    threads: int | None = None,
    **attributes: Any,
) -> Plan:
    """Check a call, choose its tiles and compile what it needs. Nothing is computed yet.

    Inputs go by position, as arrays or `Spec`s; attributes go by keyword. `out` (a `Spec` or an
    array) fixes the layout of the result. Without it, `run` accepts the layout in `plan.outputs`,
    which is the fastest, and C order. `threads` defaults to `get_num_threads()`.
    """
    record = find_operator(operator)
    record.prototype.warn_of_nones(attributes)
    return make_plan(record, inputs, attributes, out, threads, also_c_order=True)


def call(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any], out: Any) -> Any:
    """Run it now, unless PyTorch or Dask must see the call.

    `torch.compile` traces this function, and can follow an import statement but no other way in.
    """
    for value in inputs:
        if value is not None and type(value) is not np.ndarray:
            if is_traced(value):
                from dynops.integrations.pytorch import binding

                return binding.call(operator, inputs, attributes, out)
            if is_lazy(value):
                from dynops.integrations import dask_arrays

                return dask_arrays.call(operator, inputs, attributes, out)
    return run_call(operator, inputs, attributes, out)
