"""The steps, buffers and stages that filter a call's blocks. A tile is a block."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dynops.compiler import Packed, pack_list
from dynops.compiler.simd import VectorType
from dynops.core.device import Device
from dynops.core.dtypes import Array
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec, aligned
from dynops.core.tables import Dependents, table
from dynops.core.workspace import Region
from dynops.ops.audio.blocks import lowpass
from dynops.ops.audio.blocks.cpu import filters
from dynops.ops.audio.blocks.cpu.blocks import Walk, filter_blocks, prepare_kernel
from dynops.ops.audio.blocks.settings import Blocks, Filtering, highest_bin, response
from dynops.ops.fourier.cpu.passes import output_places
from dynops.ops.fourier.cpu.right_angle import right_angle_stages
from dynops.ops.fourier.cpu.schedule import Passes
from dynops.ops.fourier.cpu.stages import stage
from dynops.ops.fourier.radices import choose_radices
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

PRODUCT_NANOSECONDS, INTERPOLATION_NANOSECONDS = 0.25, 1.5  # for a vector, and for a result
STAGE_LISTS = Dependents[Packed](64)  # they do not depend on the lengths, so new ones reuse them


@dataclass(frozen=True)
class BlockTiling(CpuTiling):
    call: Filtering
    output: Spec
    vector: VectorType
    passes: tuple[Passes, ...]  # of the transform and of its inverse, if there are any


def block_tiling(f: Filtering, output: Spec, device: Device) -> BlockTiling:
    """The steps and regions for a call's blocks, by the method that its `Blocks` name."""
    b, size = f.blocks, f.real.itemsize
    vector = VectorType(f.real, device.lanes(size))
    taps = f.kernel.shape[-1] if f.kernel else 0
    sizes = {"row": f.parts * max(b.width, b.new_width) * size + vector.nbytes}
    if b.method in ("copy", "direct"):
        passes, words = tuple[Passes, ...](), ["sum the products directly"] * bool(f.kernel)
        weights = f.parts * taps * size + vector.nbytes
        nanoseconds = PRODUCT_NANOSECONDS * (taps + 4) * f.parts**2 * b.hop / vector.lanes
    else:
        lengths = [f.points(width) // vector.lanes for width in (b.width, b.new_width)]
        passes = there, back = tuple(Passes(vector, choose_radices(n)) for n in lengths)
        words = [
            f"right-angle FFT of {b.width} samples on {vector}: fold, then radix {there}",
            "multiply by the filter's spectrum",
            f"inverse FFT to {b.new_width} samples: radix {back}, then unfold",
        ]
        weights = sizes["spectrum"] = there.nbytes
        nanoseconds = sum(each.nanoseconds(each.length * vector.lanes) for each in passes)
        if not f.kernel:
            sizes["new spectrum"] = back.nbytes
    if b.method == "interpolate":
        sizes["results"] = f.parts * aligned(b.hop * size)
        words.append(f"interpolate each result from {lowpass.TAPS[size]} samples")
        nanoseconds += INTERPOLATION_NANOSECONDS * b.hop
    regions = [Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items()]
    regions += [Region("weights", weights, per_thread=not f.has_one_kernel)] * bool(f.kernel)
    tiles = math.prod(f.batch) * f.blocks_each
    steps = [Step("kernel", "1 kernel", 1, nanoseconds / 2)] * f.has_one_kernel
    steps.append(Step("filter", "1 block", tiles, nanoseconds, device.cores, (*words,)))
    return BlockTiling(b.method, b.why, (*steps,), (*regions,), f, output, vector, passes)


def _passband(blocks: Blocks, there: Passes) -> Array:
    """The numbers, of either sign, of the points that the resampler lets through."""
    lanes = there.vector.lanes
    highest = highest_bin(blocks, there.length * lanes)
    return np.arange(-highest // lanes, highest // lanes + 1)


@table
def _sources(blocks: Blocks, there: Passes) -> Array:
    """The `sources` of a `Resizing` stage. The next two give its `targets` and `gains`."""
    return np.asarray(output_places(there, there.length)[_passband(blocks, there) % there.length])


@table
def _targets(blocks: Blocks, there: Passes, back: Passes) -> Array:
    band = _passband(blocks, there)
    points = band[0] + np.arange(max(len(band), back.length))
    return np.asarray(output_places(back, back.length)[points % back.length])


@table
def _gains(blocks: Blocks, there: Passes) -> Array:
    lanes = there.vector.lanes
    bins = np.add.outer(_passband(blocks, there) * lanes, np.arange(lanes))
    return response(blocks, bins, there.length * lanes, there.vector.dtype)


def _spectral_stages(tiling: BlockTiling) -> Packed:
    """The stages of every method that transforms its blocks."""
    f, vector, (there, back) = tiling.call, tiling.vector, tiling.passes
    b, size, spectrum = f.blocks, vector.itemsize, tiling.offset("spectrum")
    common = {"spectrum": spectrum, "vector": vector}
    if f.kernel:
        places = output_places(there, there.length)
        middle = stage(
            filters.multiply, filters.Product, places=places, points=there.length, **common
        )
        new_spectrum = spectrum
    else:
        sources, targets = _sources(b, there), _targets(b, there, back)
        new_spectrum = tiling.offset("new spectrum")
        middle = stage(
            filters.resize,
            filters.Resizing,
            new_spectrum=new_spectrum,
            sources=sources,
            targets=targets,
            gains=_gains(b, there),
            distinct=min(len(sources), back.length),
            band=len(sources),
            total=len(targets),
            **common,
        )
    stages = [*right_angle_stages(there, spectrum), middle]
    stages += right_angle_stages(back, new_spectrum, is_inverse=True)
    if b.method == "interpolate":
        interpolation = stage(
            filters.interpolate,
            filters.Interpolation,
            weights=lowpass.interpolation_weights(f.real),
            row_pitch=b.new_width * size,
            results=tiling.offset("results"),
            part_pitch=aligned(b.hop * size),
            unit=b.up * b.width,
            start=b.lead * b.up * b.new_width,
            per_phase=b.new_width,
            step=b.down * b.new_width,
            per_unit=1 / (b.up * b.width),
            vector=vector,
            parts=f.parts,
        )
        stages.append(interpolation)
    return pack_list(stages)


def _stages(tiling: BlockTiling) -> dict[str, object]:
    """The lists of stages for a block and for a kernel, with the fields that go with them."""
    f, b, vector = tiling.call, tiling.call.blocks, tiling.vector
    if not tiling.passes:
        sizes = {"taps": b.lead + 1, "width": b.width, "vector": vector, "parts": f.parts}
        sums = [stage(filters.direct_sums, filters.Sums, **sizes)] if f.kernel else []
        return {
            "stages": sums,
            "kernel_stages": None,
            "kernel_width": b.lead + 1,
            "scale": 1.0,
            "write_step": 0,
            "read_step": 0,
        }
    there, back = tiling.passes
    key = tiling.passes, f.parts, b.width if f.kernel else b
    for_kernel = f.kernel and STAGE_LISTS.find(
        there, lambda: pack_list(right_angle_stages(there, 0))
    )

    def share(nbytes: int, passes: Passes) -> int:
        """The bytes to prefetch for each point that one transform's stages handle."""
        return min(nbytes // (passes.length * (len(passes.radices) + 1)) + 1, vector.nbytes)

    entry = f.parts * vector.itemsize
    return {
        "stages": STAGE_LISTS.find(key, _spectral_stages, tiling),
        "kernel_stages": for_kernel,
        "kernel_width": b.width,
        "scale": 1 / f.points(b.width),
        "write_step": share(b.hop * entry, there),
        "read_step": share(b.hop * b.down // b.up * entry, back),
    }


def kernels(tiling: BlockTiling) -> list[Launch]:
    f, b, vector = tiling.call, tiling.call.blocks, tiling.vector
    advance, slip = divmod(b.hop * b.down, b.up)
    if b.method == "interpolate":
        results, part_pitch = tiling.offset("results"), aligned(b.hop * vector.itemsize)
    else:
        dropped = b.lead * b.up // b.down if tiling.passes else 0
        results = tiling.offset("row") + dropped * vector.itemsize
        part_pitch = b.new_width * vector.itemsize
    arguments = tiling.pack(
        Walk,
        axes=pack_axes(f.axes(tiling.output)),
        length=f.signal.shape[-1],
        stride=f.signal.strides[-1],
        origin=f.origin,
        taps=f.kernel.shape[-1] if f.kernel else 0,
        tap_stride=f.kernel.strides[-1] if f.kernel else 0,
        first=f.first,
        count=f.count,
        output=2 if f.kernel else 1,
        out_stride=tiling.output.strides[-1],
        first_block=f.first_block,
        blocks=f.blocks_each,
        width=b.width,
        lead=b.lead,
        hop=b.hop,
        advance=advance,
        slip=slip,
        up=b.up,
        has_one_kernel=int(f.has_one_kernel),
        weights=tiling.offset("weights") if f.kernel else 0,
        results=results,
        part_pitch=part_pitch,
        **_stages(tiling),
    )
    variant = {"vector": vector, "kernel_dtype": f.kernel and f.kernel.dtype, "row_parts": f.parts}
    filtering = Launch(filter_blocks.compile(dtype=f.signal.dtype, **variant), arguments)
    if not f.kernel:
        return [filtering]
    # It is compiled even if it is unused, since the next batch may have one kernel.
    preparing = Launch(prepare_kernel.compile(**variant), arguments)
    return [preparing, filtering] if f.has_one_kernel else [filtering]


def on_cpu(resolve: Callable[[Call], Filtering]) -> Implementation:
    """The implementation of an operator whose calls `resolve` turns into a `Filtering`."""
    return Implementation(
        lambda call, outs, cpu: block_tiling(resolve(call), outs[0], cpu), kernels
    )
