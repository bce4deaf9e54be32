"""Determinants on a CPU. Their gradient is an inverse, so it runs on the solvers' kernels."""

from dynops.core.batches import merge_axes
from dynops.core.device import Device
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.cpu.tiling import FollowUp
from dynops.ops.linalg.batch.settings import square_batch
from dynops.ops.linalg.det.cpu.blocks import BlockDeterminants, conclude
from dynops.ops.linalg.det.cpu.fallback import rook_fallback
from dynops.ops.linalg.det.cpu.lanes import BundleDeterminants, bundle_determinants
from dynops.ops.linalg.det.cpu.results import OPERATORS
from dynops.ops.linalg.lu.cpu.lanes import lu_bundle_fields
from dynops.ops.linalg.lu.cpu.launches import block_launches
from dynops.ops.linalg.lu.cpu.rook_pivoting import double_field
from dynops.ops.linalg.lu.cpu.tiling import LuTiling, tile_lu
from dynops.ops.linalg.substitution.cpu import LOGDET_GRADIENT as LOGDET_GRADIENT
from dynops.runtime.cpu.steps import Launch


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> LuTiling:
    a = call.inputs["a"]
    axes = merge_axes(a.shape[:-2], a.strides[:-2], *(out.strides for out in outputs))
    return tile_lu(square_batch(call, outputs, axes, None), device, FollowUp())


def kernels(t: LuTiling) -> list[Launch]:
    a, field = t.a, t.field
    fallback = rook_fallback.compile(field=double_field(a), stored=a.stored, real=a.real)
    own = {"operator": OPERATORS.index(a.operator), "rook_fallback": fallback}
    if t.strategy != "lanes":
        routine = conclude.compile(field=field)
        return block_launches(t, BlockDeterminants, conclude=routine, finish=None, **own)
    # The slice keeps a stride for each output. The outputs lie between `a` and the workspace.
    dense_strides = (a.computed.nbytes, a.real.itemsize)[: a.workspace - 1]
    own["results_are_dense"] = int(len(a.axes) == 1 and a.axes[0].strides[1:] == dense_strides)
    routine = bundle_determinants.compile(field=field)
    return [t.launch(routine, BundleDeterminants, **lu_bundle_fields(t), **own)]


LOGDET = SLOGDET = DET = Implementation(tile, kernels)
