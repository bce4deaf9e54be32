"""Keeping the run path away from Dynamo, the tracer of `torch.compile`.

Dynamo rewrites every Python function that runs inside a compiled one, even after a graph break.
It would then free a buffer as soon as only its address is in use, while a kernel writes to it.
"""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

DYNAMO = "torch._dynamo"  # a hot path first looks for it in `sys.modules`, which saves a call
WHY = (
    "dynops runs NumPy arrays, out=, plans and streams outside the graph. Pass tensors to a "
    "one-call function without out=, or compile without fullgraph=True."
)


def is_under_dynamo() -> bool:
    """Whether Dynamo is tracing, or would trace the next function that is called."""
    if DYNAMO not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # Only the setter can be asked. In PyTorch 2.6 the getter frees the callback that it returns.
    set_callback = torch._C._dynamo.eval_frame.set_eval_frame
    if (callback := set_callback(None)) is not None:
        set_callback(callback)
    return bool(callback)


def outside_the_graph(function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
    """Break the graph, and call a function with Dynamo turned off."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling() and torch.__version__ >= "2.8":
        torch._dynamo.graph_break(msg=WHY)  # the reason that fullgraph=True reports
    uncompiled: Callable[P, R] = torch.compiler.disable(function)
    return uncompiled(*arguments, **keywords)


def never_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function run outside the graph, like `torch.compiler.disable` but with no import."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> R:
        if is_under_dynamo():
            return outside_the_graph(function, *arguments, **keywords)
        return function(*arguments, **keywords)

    return guarded
