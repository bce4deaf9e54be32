"""Joins the inverse STFT's kernels for one tiling."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from dynops.compiler import pack_list, pack_record
from dynops.compiler.records import array_at
from dynops.core.batches import merge_axes
from dynops.core.dtypes import Array, DType
from dynops.core.spec import Spec
from dynops.core.tables import table
from dynops.ops.audio.framing.cpu.batch import ALL_ALIKE
from dynops.ops.audio.framing.cpu.frames import NO_BOOST, WINDOW
from dynops.ops.audio.framing.cpu.launches import (
    STAGE_LISTS,
    prefetch_steps,
    spectrum_stages,
    window_launch,
)
from dynops.ops.audio.framing.cpu.samples import SampleFormat, Widening
from dynops.ops.audio.istft import envelope
from dynops.ops.audio.istft.cpu.overlap_add import Synthesis, overlap_add
from dynops.ops.audio.istft.cpu.tiling import IstftTiling
from dynops.ops.audio.istft.settings import IstftSettings
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.complexes import Weighting
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch, operand_address

LENGTHS = 2  # its place among the operands


@table
def _ones(points: int, real: DType) -> Array:
    return np.ones(2 * points, real)


def _output(s: IstftSettings) -> int:
    """Its place among the operands. The adjoint has no `lengths`."""
    return LENGTHS + (not s.is_adjoint)


def _lengths(tiling: IstftTiling) -> int:
    return tiling.offset("lengths") if tiling.settings.lengths else ALL_ALIKE


def kernels(tiling: IstftTiling) -> list[Launch]:
    s, o = tiling.settings, tiling.settings.overlap
    window = window_launch(
        s.window,
        o.win_length,
        tiling.schedule.vector,
        Widening.BOTH if s.is_complex else Widening.NONE,
        start=o.window_start,
        n_fft=tiling.window_length,
        scale=1.0,
        workspace=_output(s) + 1,
        weights=tiling.offset("window"),
        boosted=NO_BOOST,
    )
    if s.lengths or (isinstance(s.window, Spec) and not s.is_adjoint):
        window = window._replace(monitor=partial(_checking, s, _lengths(tiling)))
    return [window, _synthesis(tiling)]


def _scale(s: IstftSettings) -> float:
    n_fft = s.overlap.n_fft
    if not s.is_adjoint:
        return math.sqrt(n_fft) if s.normalized else n_fft
    # Mirroring counts each bin twice.
    return (1 if s.is_complex else 2) * (math.sqrt(n_fft) if s.normalized else 1)


def _synthesis(tiling: IstftTiling) -> Launch:
    s, o = tiling.settings, tiling.settings.overlap
    schedule, offset = tiling.schedule, tiling.offset
    (*in_spectra, bin_stride, frame_stride) = s.spectra.strides
    (*in_signal, sample_stride) = tiling.output.strides
    dense, parts = BinLayout(schedule.entry_bytes, s.real.itemsize), 1 + s.is_complex
    stages = STAGE_LISTS.find(
        (schedule, *(offset(region.name) for region in schedule.regions)),
        lambda: pack_list(
            spectrum_stages(schedule, offset, Weighting.PARTS, dense, onesided=False)
        ),
    )
    is_run = (bin_stride, frame_stride) == (dense.stride, s.bins * dense.stride)
    arguments = pack_record(
        Synthesis,
        axes=pack_axes(merge_axes(s.batch, in_spectra, in_signal)),
        total=math.prod(s.batch) * o.frames,
        frames=o.frames,
        output=_output(s),
        lengths=_lengths(tiling),
        covered=o.covered,
        tile_frames=tiling.tile_frames,
        bins=s.bins,
        bin_stride=bin_stride,
        frame_stride=frame_stride,
        points=schedule.n,
        twiddles=roots.untangling_twiddles(o.n_fft, s.real) if tiling.kind.is_tangled else None,
        ones=_ones(schedule.n, s.real),
        stages=stages,
        group=schedule.frames_per_tile,
        width=parts * o.n_fft,
        hop=parts * o.hop,
        halo=o.depth - 1,
        start=parts * o.start,
        length=parts * o.length,
        sample_stride=sample_stride,
        part_bits=parts - 1,
        step=1 if s.return_complex else parts,
        is_adjoint=int(s.is_adjoint),
        scale=_scale(s),
        window=offset("window"),
        staging=offset("staging"),
        points_in=offset("points in"),
        points_out=offset("points out"),
        pitch=tiling.pitch,
        sums=offset("overlap"),
        envelope=offset("envelope"),
        **prefetch_steps(schedule, frame_stride * is_run, o.hop * sample_stride),
    )
    samples = SampleFormat(s.spectra.dtype, schedule.vector, Widening.NONE)
    return Launch(overlap_add.compile(samples=samples, kind=tiling.kind), arguments)


@contextlib.contextmanager
def _checking(s: IstftSettings, offset: int, operands: bytes, workspace: int) -> Iterator[None]:
    """The kernel reads a checked copy of the lengths."""
    own = s.window
    window = own if isinstance(own, str) else array_at(operand_address(operands, WINDOW), own)
    if s.lengths:
        given = array_at(operand_address(operands, LENGTHS), s.lengths).copy()
        envelope.check_clips(window, s.overlap, given)
        np.copyto(array_at(workspace + offset, Spec(s.batch, np.int64)), given, casting="unsafe")
    else:
        envelope.check(window, s.overlap)
    yield
