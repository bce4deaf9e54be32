"""The matrix product's record."""

import numpy as np

from dynops.core.dtypes import REALS
from dynops.core.operator import Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import STRIDED, Spec
from dynops.ops.matmul.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.matmul.launches import kernels
from dynops.ops.matmul.reference import reference
from dynops.ops.matmul.settings import PACKED, resolve, result_spec
from dynops.ops.matmul.tiling import CHOICES, tile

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


def infer(call: Call) -> tuple[Spec, ...]:
    return (result_spec(call),)


def flops(call: Call) -> int:
    result = result_spec(call)
    return 2 * result.size * resolve(call, result).k


MATMUL = Operator(
    PROTOTYPE,
    infer,
    tile,
    kernels,
    reference,
    flops,
    CASES,
    REFUSALS,
    choices=CHOICES,
    workloads=WORKLOADS,
)
