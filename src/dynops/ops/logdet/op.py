"""The records of logdet and slogdet, which differ only in what they write."""

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, parts
from dynops.core.measures import median_error
from dynops.core.operator import Cost, Operator
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.ops.logdet import blocked, lanes, resident
from dynops.ops.logdet.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.logdet.reference import baseline, reference, unsigned
from dynops.ops.logdet.settings import result_specs
from dynops.ops.logdet.tiling import LogdetTiling, tile
from dynops.runtime.pool import Launch

MATRICES = Operand("a", (*REALS, *COMPLEXES, *INTEGERS, "bool"), min_rank=2)
FLOATS = ("float32", "float64")


def kernels(tiling: LogdetTiling) -> list[Launch]:
    if tiling.strategy == "blocked":
        return blocked.launch(tiling)
    return [lanes.launch(tiling) if tiling.strategy == "lanes" else resident.launch(tiling)]


def _operator(name: str, *outputs: Operand) -> Operator:
    def infer(call: Call) -> tuple[Spec, ...]:
        return result_specs(name, call)[: len(outputs)]

    def cost(call: Call) -> Cost:
        a = call.inputs["a"]
        flops = 2 * parts(a.dtype) ** 2 * a.size * a.shape[-1] // 3
        return Cost(flops, sum(spec.nbytes for spec in (a, *infer(call))))

    exact, textbook = (f if len(outputs) == 2 else unsigned(f) for f in (reference, baseline))
    prototype = Prototype(name, (MATRICES,), outputs)
    return Operator(
        prototype,
        infer,
        tile,
        kernels,
        exact,
        cost,
        CASES,
        REFUSALS,
        median_error,
        workloads=WORKLOADS,
        baseline=textbook,
    )


LOGDET = _operator("logdet", Operand("out", (*FLOATS, *COMPLEXES)))
SLOGDET = _operator("slogdet", Operand("sign", (*FLOATS, *COMPLEXES)), Operand("logabsdet", FLOATS))
