"""What `dynops stft` computes, block by block. The bits are those of one call on the whole."""

import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

import dynops
from dynops.cli.commands.options import DEFAULT_N_FFT
from dynops.core.dtypes import Array, DType
from dynops.core.errors import FileError, InvalidValueError
from dynops.core.spec import Spec
from dynops.io.recording import Recording
from dynops.ops.audio.features import presets, settings
from dynops.ops.audio.features.filters import MelDesign, fitting_n_fft
from dynops.ops.audio.features.pipeline import Features
from dynops.ops.audio.framing import settings as stft
from dynops.ops.audio.framing.chunking import ENDLESS, Chunker, check_call
from dynops.runtime.registry import find_operator

MAX_BLOCK_BINS = 1 << 19  # limits the frames held at once, since a short hop gives very many
KALDI_SCALE = 32768  # Kaldi takes samples at the scale of int16


@dataclass
class Recipe:
    """An operator and its arguments, which are the same for every file of a run."""

    name: str
    options: Mapping[str, object]
    is_whisper: bool = False  # the options then leave out its last frame and its clamp
    fits_n_fft: bool = False  # whether `n_fft` grows, for each rate, until no mel filter is empty
    _features: dict[int | None, Features] = field(default_factory=dict)
    _compiled: set[tuple[int | None, DType]] = field(default_factory=set)

    @property
    def has_filters(self) -> bool:
        return self.name not in ("stft", "spectrogram")

    def arguments(self, rate: int | None) -> dict[str, object]:
        """The operator's keyword arguments for a recording of this rate."""
        framing = self.features(rate).stft
        arguments = (
            {**self.options} if framing.preparation else {**self.options, "n_fft": framing.n_fft}
        )
        return arguments | {"sample_rate": rate} if self.has_filters else arguments

    def features(self, rate: int | None) -> Features:
        """The operator's resolved settings for a recording of this rate."""
        if rate not in self._features:
            if self.has_filters and not rate:
                raise InvalidValueError("mel filters need the file's rate. Pass --sample-rate.")
            arguments = {**self.options, **({"sample_rate": rate} if self.has_filters else {})}
            if self.fits_n_fft:
                design = self._resolve(arguments | {"n_fft": DEFAULT_N_FFT}).filters
                assert isinstance(design, MelDesign)
                arguments["n_fft"] = fitting_n_fft(self.name, design)
            self._features[rate] = self._resolve(arguments)
        return self._features[rate]

    def _resolve(self, arguments: Mapping[str, object]) -> Features:
        call, _ = check_call(find_operator(self.name), self.name, ENDLESS, arguments)
        return settings.resolve(call)

    def compile(self, rate: int | None, x: Array, arguments: Mapping[str, object]) -> None:
        """Compile the kernels for this rate and dtype once, so that no timing includes that."""
        if (rate, x.dtype) not in self._compiled:
            self.plan(x, arguments)
            self._compiled.add((rate, x.dtype))

    def plan(self, x: Array, arguments: Mapping[str, object]) -> "dynops.Plan":
        return dynops.plan(self.name, Spec(x.shape, x.dtype, x.strides), **arguments)  # type: ignore[arg-type]


class Analysis:
    """The features of one recording, computed block by block."""

    def __init__(self, recipe: Recipe, recording: Recording, *, explains: bool = False) -> None:
        self.recipe, self.features = recipe, recipe.features(recording.rate)
        self.samples, self.seconds, self.explanation = 0, 0.0, ""  # the seconds are spent computing
        self._recording, self._explains = recording, explains
        self._peaks: Array = np.array(-np.inf, np.float32)  # of each channel

    def blocks(self) -> Iterator[Array]:
        """Yield at least one block, with frames last. Whisper's still need `clamped` at the end."""
        held = None  # Whisper drops the last frame
        for frames in self._frames():
            if self.recipe.is_whisper:
                frames = frames if held is None else np.concatenate([held, frames], -1)
                frames, held = frames[..., :-1], frames[..., -1:]
                peaks = frames.max((-2, -1), keepdims=True, initial=-np.inf)
                self._peaks = np.maximum(self._peaks, peaks)
            yield frames.swapaxes(-1, -2) if self.features.is_by_frame else frames

    def clamped(self, frames: Array) -> Array:
        """Apply Whisper's clamp and rescaling, which need the peak of the whole recording."""
        shift, scale = presets.WHISPER_RESCALING
        return np.asarray((np.maximum(frames, self._peaks - presets.WHISPER_RANGE) + shift) * scale)

    def _frames(self) -> Iterator[Array]:
        """Transform a short recording in one call, and a long one in padded stretches."""
        framing, recording = self.features.stft, self._recording
        most = max(1, MAX_BLOCK_BINS // (framing.n_fft * (recording.channels or 1)))
        blocks, arguments = self._counted(), self.recipe.arguments(recording.rate)
        first = [*itertools.islice(blocks, 2)]
        if len(first) == 1 and self.samples < most * framing.hop:
            yield self._transform(first[0], arguments)
            return
        known = {each.name for each in find_operator(self.recipe.name).prototype.attributes}
        arguments |= {
            name: x for name, x in stft.unpadded_attributes(framing).items() if name in known
        }
        for stretch in self._stretches(itertools.chain(first, blocks)):
            for start in range(0, stretch.shape[-1] - framing.width + 1, most * framing.hop):
                part = stretch[..., start : start + (most - 1) * framing.hop + framing.width]
                yield self._transform(part, arguments)

    def _stretches(self, blocks: Iterator[Array]) -> Iterator[Array]:
        """Yield the padded signal in overlapping stretches, each of which starts at a frame."""
        framing = self.features.stft
        if framing.pad and framing.pad_mode == "circular":  # the first frame needs the end
            whole = np.concatenate([*blocks], -1)
            yield np.pad(whole, [*[(0, 0)] * (whole.ndim - 1), (framing.pad, framing.pad)], "wrap")
        else:
            chunker = Chunker(framing)
            yield from map(chunker.push, blocks)
            yield chunker.finish()

    def _counted(self) -> Iterator[Array]:
        """Yield and count the samples, at Kaldi's scale if need be. Too few are refused."""
        framing = self.features.stft
        for block in self._recording.blocks:
            self.samples += block.shape[-1]
            yield block * KALDI_SCALE if framing.preparation else block
        if framing.preparation and self.samples < framing.covered:
            raise FileError(
                f"it has {self.samples} samples, but one frame needs {framing.covered}."
            )
        if self.samples < max(framing.shortest, 1):
            raise FileError(
                f"it has {self.samples} samples, but with --n-fft {framing.n_fft} its length must "
                f"be at least {framing.shortest}. Use a shorter one, or --pad-mode constant."
            )

    def _transform(self, x: Array, arguments: Mapping[str, object]) -> Array:
        self.recipe.compile(self._recording.rate, x, arguments)
        if self._explains and not self.explanation:
            self.explanation = self.recipe.plan(x, arguments).explain()
        start = time.perf_counter()
        frames: Array = getattr(dynops, self.recipe.name)(x, **arguments)
        self.seconds += time.perf_counter() - start
        return frames
