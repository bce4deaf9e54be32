"""An operator's call inside a vectorized function, on the traced arrays of one item."""

from dynops.compiler.items.recording import refuse_function, running_trace
from dynops.compiler.items.traced import Traced, as_traced
from dynops.core.operator import OpDef
from dynops.core.spec import Spec
from dynops.runtime.calls import Values


def call(operator: OpDef, inputs: Values, attributes: Values, out: object) -> object:
    """Check a call as any other, and trace it by the rule in the operator's `items.py`."""
    prototype = operator.prototype
    if not (rule := operator.binding("items")):
        refuse_function(operator.name)
    if out is not None:
        raise TypeError(f"{operator.name} takes no out= inside a vectorized function.")
    arrays = [None if x is None else as_traced(x) for x in inputs]
    specs = [None if x is None else Spec(x.ids.shape, x.dtype) for x in arrays]
    checked = prototype.check(prototype.bind(specs, prototype.named(attributes)))
    dtypes = [spec.dtype for spec in operator.infer(checked)]
    running_trace().operators.add(operator.name)
    found: Traced | tuple[Traced, ...] = rule(dtypes[0], *arrays, **checked.attributes)
    return found
