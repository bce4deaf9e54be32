"""The records of logdet and slogdet, which differ only in what they write."""

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, parts
from dynops.core.measures import median_error
from dynops.core.operator import Operator
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.ops.logdet.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.logdet.launches import kernels
from dynops.ops.logdet.reference import baseline, reference, unsigned
from dynops.ops.logdet.settings import result_specs
from dynops.ops.logdet.tiling import tile

MATRICES = Operand("a", (*REALS, *COMPLEXES, *INTEGERS, "bool"), min_rank=2)
FLOATS = ("float32", "float64")


def flops(call: Call) -> int:
    a = call.inputs["a"]
    return 2 * parts(a.dtype) ** 2 * a.size * a.shape[-1] // 3


def _operator(name: str, *outputs: Operand) -> Operator:
    def infer(call: Call) -> tuple[Spec, ...]:
        return result_specs(name, call)[: len(outputs)]

    exact, textbook = (f if len(outputs) == 2 else unsigned(f) for f in (reference, baseline))
    prototype = Prototype(name, (MATRICES,), outputs)
    return Operator(
        prototype,
        infer,
        tile,
        kernels,
        exact,
        flops,
        CASES,
        REFUSALS,
        median_error,
        workloads=WORKLOADS,
        baseline=textbook,
    )


LOGDET = _operator("logdet", Operand("out", (*FLOATS, *COMPLEXES)))
SLOGDET = _operator("slogdet", Operand("sign", (*FLOATS, *COMPLEXES)), Operand("logabsdet", FLOATS))
