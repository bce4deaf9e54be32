"""The matrix product's record."""

import numpy as np

from dynops.core.dtypes import REALS
from dynops.core.operator import Cost, Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import STRIDED, Spec
from dynops.ops.matmul import blocked, deep, paired, small, stream
from dynops.ops.matmul.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.matmul.reference import reference
from dynops.ops.matmul.settings import PACKED, resolve, result_spec
from dynops.ops.matmul.tiling import CHOICES, MatmulTiling, tile
from dynops.runtime.pool import Launch

PROTOTYPE = Prototype(
    "matmul",
    inputs=(
        Operand("a", REALS, min_rank=1),
        Operand("b", REALS, min_rank=1, formats=(STRIDED, PACKED)),
    ),
    outputs=(Operand("out", REALS),),
    attributes=(
        Attribute("transpose_a", bool, False),
        Attribute("transpose_b", bool, False),
        Attribute("out_dtype", np.dtype, choices=REALS),
    ),
)

LAUNCHES = {
    "blocked": blocked.launch,
    "paired": paired.launch,
    "small": small.launch,
    "stream rows": stream.launch,
    "stream columns": stream.launch,
}


def infer(call: Call) -> tuple[Spec, ...]:
    return (result_spec(call),)


def kernels(tiling: MatmulTiling) -> list[Launch]:
    multiply = LAUNCHES[tiling.tiles.strategy](tiling)
    return [multiply, deep.launch(tiling)] if tiling.chunks > 1 else [multiply]


def cost(call: Call) -> Cost:
    result = result_spec(call)
    nbytes = sum(spec.nbytes for spec in (*call.inputs.values(), result))
    return Cost(2 * result.size * resolve(call, result).k, nbytes)


OPERATOR = Operator(
    PROTOTYPE,
    infer,
    tile,
    kernels,
    reference,
    cost,
    CASES,
    REFUSALS,
    choices=CHOICES,
    workloads=WORKLOADS,
)
