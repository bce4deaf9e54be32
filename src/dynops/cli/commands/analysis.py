"""What `dynops stft` computes, block by block. The bits are those of one call on the whole."""

import itertools
import time
from collections.abc import Iterator

import numpy as np

import dynops
from dynops.cli.commands.recipes import Recipe
from dynops.cli.io.record import Options
from dynops.core.dtypes import Array
from dynops.core.errors import FileError, show_count
from dynops.io.recording import Recording
from dynops.ops.audio.framing.chunking import Chunker
from dynops.ops.audio.framing.settings import unpadded_attributes
from dynops.runtime.registry import find_operator

MAX_BLOCK_BINS = 1 << 19  # limits the frames held at once, since a short hop gives very many
KALDI_SCALE = 32768  # Kaldi takes samples at the scale of int16


class Analysis:
    """The features of one recording, computed block by block."""

    def __init__(self, recipe: Recipe, recording: Recording, *, explains: bool = False) -> None:
        self.recipe, self.features = recipe, recipe.features(recording.rate)
        self.samples, self.seconds, self.explanation = 0, 0.0, ""  # the seconds are spent computing
        self._recording, self._explains = recording, explains

    def blocks(self) -> Iterator[Array]:
        """Yield at least one block of features, with frames last and before any `last_step`.

        A short recording is transformed in one call, and a long one in padded stretches.
        """
        framing, recording = self.features.stft, self._recording
        most = max(1, MAX_BLOCK_BINS // (framing.n_fft * (recording.channels or 1)))
        blocks, arguments = self._counted(), self.recipe.arguments(recording.rate)
        first = [*itertools.islice(blocks, 2)]
        if len(first) == 1 and self.samples < most * framing.hop:
            frames = framing.count_frames(np.array(self.samples))  # Whisper drops the last one
            yield self._transform(first[0], arguments)[..., :frames]
            return
        known = {each.name for each in find_operator(self.recipe.name).prototype.attributes}
        arguments |= {name: x for name, x in unpadded_attributes(framing).items() if name in known}
        for stretch in self._stretches(itertools.chain(first, blocks)):
            for start in range(0, stretch.shape[-1] - framing.width + 1, most * framing.hop):
                part = stretch[..., start : start + (most - 1) * framing.hop + framing.width]
                yield self._transform(part, arguments)

    def _stretches(self, blocks: Iterator[Array]) -> Iterator[Array]:
        """Yield the padded signal in overlapping stretches, each of which starts at a frame."""
        framing = self.features.stft
        if framing.pad and framing.pad_mode == "circular":  # the first frame needs the end
            whole = framing.emphasised(np.concatenate([*blocks], -1))
            padded = framing.padded(whole, framing.pad, framing.pad)
            yield padded[..., : padded.shape[-1] - framing.pad + framing.pad_after]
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
        if self.samples < (least := max(framing.covered, framing.shortest, 1)):
            way_out = "--pad-to SECONDS adds silence."
            if least > framing.covered and not self.recipe.rate:
                way_out = "Use a shorter --n-fft, or --pad-mode constant."
            raise FileError(
                f"it has {show_count(self.samples, 'sample')}, but for a frame of {framing.width} "
                f"its length must be at least {least}. {way_out}"
            )

    def _transform(self, x: Array, arguments: Options) -> Array:
        """Run the operator and time it. The result has its frames last."""
        self.recipe.compile(self._recording.rate, x, arguments)
        if self._explains and not self.explanation:
            self.explanation = self.recipe.plan(x, arguments).explain()
        start = time.perf_counter()
        frames: Array = getattr(dynops, self.recipe.name)(x, **arguments)
        self.seconds += time.perf_counter() - start
        return frames.swapaxes(-1, -2) if self.features.is_by_frame else frames
