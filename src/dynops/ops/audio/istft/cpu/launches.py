"""The inverse STFT's launches: the window, and then the overlap-add."""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from dynops.compiler.records import array_at
from dynops.core.batches import merge_axes
from dynops.core.spec import Spec
from dynops.ops.audio.framing.cpu.batch import ABSENT
from dynops.ops.audio.framing.cpu.frames import WINDOW
from dynops.ops.audio.framing.cpu.launches import shared_spectrum_stages, window_launch
from dynops.ops.audio.framing.cpu.samples import SampleFormat, Widening
from dynops.ops.audio.istft import envelope
from dynops.ops.audio.istft.cpu.overlap_add import Synthesis, overlap_add
from dynops.ops.audio.istft.cpu.tiling import LENGTHS, IstftTiling
from dynops.ops.audio.istft.settings import IstftSettings
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.complexes import Weighting
from dynops.ops.fourier.cpu.preprocessing import SpectrumForm
from dynops.ops.fourier.cpu.schedule import prefetch_steps
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch, operand_address


def kernels(tiling: IstftTiling) -> list[Launch]:
    s, o = tiling.settings, tiling.settings.overlap
    fields = {"start": o.window_start, "n_fft": tiling.window_length, "scale": 1.0}
    widens = s.is_complex
    window = window_launch(tiling, s.window, o.win_length, widens=widens, is_unit=False, **fields)
    if s.lengths or (isinstance(s.window, Spec) and not s.is_adjoint):
        copy = tiling.offset("lengths") if s.lengths else ABSENT
        window = window._replace(monitor=partial(_checking, s, copy))
    return [window, _synthesis(tiling)]


def _synthesis(tiling: IstftTiling) -> Launch:
    s, o, schedule = tiling.settings, tiling.settings.overlap, tiling.schedule
    (*in_spectra, bin_stride, frame_stride) = s.spectra.strides
    (*in_signal, sample_stride) = tiling.output.strides
    dense, parts = BinLayout(schedule.entry_bytes, s.real.itemsize), 1 + s.is_complex
    is_packed = tiling.form is SpectrumForm.PACKED
    is_dense = (bin_stride, frame_stride) == (dense.stride, s.bins * dense.stride)
    arguments = tiling.pack(
        Synthesis,
        axes=pack_axes(merge_axes(s.batch, in_spectra, in_signal)),
        total=s.clips * o.frames,
        frames=o.frames,
        output=tiling.output_operand,
        covered=o.covered,
        tile_frames=tiling.tile_frames,
        bins=s.bins,
        bin_stride=bin_stride,
        frame_stride=frame_stride,
        points=schedule.n,
        twiddles=roots.real_twiddles(o.n_fft, s.real) if is_packed else None,
        stages=shared_spectrum_stages(tiling, Weighting.NONE, dense, onesided=False),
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
        scale=s.gain,
        pitch=tiling.pitch,
        **prefetch_steps(schedule, frame_stride * is_dense, o.hop * sample_stride),
    )
    samples = SampleFormat(s.spectra.dtype, schedule.vector, Widening.NONE)
    return Launch(overlap_add.compile(samples=samples, form=tiling.form), arguments)


@contextlib.contextmanager
def _checking(s: IstftSettings, offset: int, operands: bytes, workspace: int) -> Iterator[None]:
    """Check the window and any lengths before the first step, and copy the lengths.

    The kernel then reads the checked copy, whatever happens to the caller's array meanwhile.
    """
    own = s.window
    window = own if isinstance(own, str) else array_at(operand_address(operands, WINDOW), own)
    if s.lengths:
        given = array_at(operand_address(operands, LENGTHS), s.lengths).copy()
        envelope.check_clips(s, given, window)
        np.copyto(array_at(workspace + offset, Spec(s.batch, np.int64)), given, casting="unsafe")
    else:
        envelope.check(s.overlap, window)
    yield
