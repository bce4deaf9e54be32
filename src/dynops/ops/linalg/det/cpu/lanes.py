"""Determinants of small matrices: the LU of a bundle, which has one matrix in each lane."""

from dynops.compiler import Bytes, Pointer, inline, kernel, simd
from dynops.compiler.pointers import local_bytes
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.bundles import copy_items
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import find_item
from dynops.ops.linalg.batch.settings import IN_A
from dynops.ops.linalg.det.cpu.results import SLOGDET, outcome_of, write_results
from dynops.ops.linalg.lu.cpu.lanes import LuBundles, factor_bundle

FLAGGED = 1  # the fallback's argument `is_flagged`


class BundleDeterminants(LuBundles):
    operator: int  # its index in OPERATORS
    rook_fallback: int  # the routine of `fallback.py`
    results_are_dense: int  # whether the items' results are adjacent in every output


@inline
def copy_result(field: Field, parts: int, staged: Bytes, lane: int, target: Bytes) -> None:
    """Copy one lane's result from the staging buffer to the caller's array."""
    scalar = field.single.vector
    for part in range(parts):
        value = scalar.load(staged + (lane * parts + part) * scalar.itemsize)
        simd.store(target + part * scalar.itemsize, value)


@kernel
def bundle_determinants(
    g: BundleDeterminants,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
) -> None:
    """Compute determinants. A tile is one bundle.

    Results are staged unless the bundle is full and they are adjacent in the caller's arrays.
    """
    bundle, staging, real = scratch + g.bundle, local_bytes(2 * field.nbytes), field.vector.dtype
    for number in range(first, stop):
        start = number * field.lanes
        count = min(field.lanes, g.count - start)
        matrix, signs, logs = find_item(g, operands, start)
        copy_items(g, field, g.reader, operands, IN_A, start, bundle)
        whole, rook_lanes = factor_bundle(g, field, scratch, matrix + g.bundle_stride, swaps=None)

        is_direct = g.results_are_dense and count == field.lanes
        if not is_direct:
            signs, logs = staging, staging + field.nbytes
        write_results(g.operator, field, real, outcome_of(field, whole), signs, logs)
        # The range is empty if all results are in place and no lane needs the fallback.
        for lane in range(0 if is_direct and not rook_lanes else count):
            if rook_lanes >> lane & 1:
                call(g.rook_fallback, g, operands, start + lane, g.operator, bundle, FLAGGED)
            elif not is_direct:
                _, sign_target, log_target = find_item(g, operands, start + lane)
                copy_result(field, field.parts, signs, lane, sign_target)
                # Only `slogdet` has a second result. For the others, this copies nothing.
                copy_result(field, 1 if g.operator == SLOGDET else 0, logs, lane, log_target)
