"""The layout conversion's record."""

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS
from dynops.core.operator import Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.ops.convert_layout.cases import CASES, REFUSALS, WORKLOADS
from dynops.ops.convert_layout.launches import kernels
from dynops.ops.convert_layout.reference import reference
from dynops.ops.convert_layout.settings import AXES, result_spec
from dynops.ops.convert_layout.tiling import CHOICES, tile

DTYPES = ("bool", *INTEGERS, *REALS, *COMPLEXES)

PROTOTYPE = Prototype(
    "convert_layout",
    inputs=(Operand("x", DTYPES, min_rank=4, max_rank=5),),
    outputs=(Operand("out", DTYPES),),
    attributes=(
        Attribute("source", str, required=True, choices=(*AXES,)),
        Attribute("target", str, required=True, choices=(*AXES,)),
        Attribute("c0", int, 16, minimum=1),
        Attribute("channels", int, minimum=0, is_length=True),
    ),
)


def infer(call: Call) -> tuple[Spec, ...]:
    return (result_spec(call),)


CONVERT_LAYOUT = Operator(
    PROTOTYPE,
    infer,
    tile,
    kernels,
    reference,
    lambda call: 0,
    CASES,
    REFUSALS,
    choices=CHOICES,
    workloads=WORKLOADS,
)
