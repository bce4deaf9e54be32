"""The options that decide the features of `dynops stft`, as an output folder records them."""

import hashlib
import json
import shlex
import warnings
from typing import NamedTuple

from dynops.cli.commands.recipes import KALDI, MELS, READING, flag_for, recipe_for
from dynops.cli.io.record import Options, Record
from dynops.core.errors import Error
from dynops.ops.audio.features.presets import NEMO

DECIDING = "kind", "preset", *MELS, "n_mfcc", *KALDI, *READING
DEFAULTS = {"window": "hann", "center": True, "pad_mode": "reflect"}
DEFAULTS |= {"snip_edges": True, "mel_norm": True}
PROBE_RATES = (16_000, 48_000)  # two, since some defaults follow the rate


def _meaning(options: Options) -> object:
    """Resolve options to a value that is equal for all spellings of the same features."""
    try:
        with warnings.catch_warnings(action="ignore"):
            recipe = recipe_for(options)
            features = [recipe.features(recipe.rate or rate) for rate in PROBE_RATES]
    except (Error, KeyError, TypeError, ValueError):  # a record may hold anything
        return options
    return recipe.name, features, [*map(options.get, READING)]


def _as_flags(options: Options) -> str:
    words = []
    for name, value in options.items():
        words.append(flag_for(name, value))
        words += [] if isinstance(value, bool) else [str(value)]
    return shlex.join(words) or "the default options"


class Request(NamedTuple):
    """The features that one run of `dynops stft` asks for."""

    options: Options  # by the names of their flags, and without those left at their defaults
    sample_rate: int | None  # it describes a file, so it may differ within a folder

    @classmethod
    def of(cls, typed: Options, sample_rate: int | None) -> "Request":
        """Pick, from the parameters that the user typed, those that decide the features."""
        usual = DEFAULTS | NEMO if typed.get("preset") == "nemo" else DEFAULTS
        given = {n: typed[n] for n in DECIDING if n in typed and typed[n] != usual.get(n)}
        return cls(given, sample_rate)

    def identify(self, record: Record) -> tuple[str, Options]:
        """The id and the options under which the record lists such features, or will."""
        for options_id, options in record.options.items():
            if options == self.options or _meaning(options) == _meaning(self.options):
                return options_id, options
        text = json.dumps(self.options, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12], self.options

    def contrast(self, other: Options | None) -> str:
        """Describe how other options differ from this run's, for an error message."""
        theirs = "options that the record has lost" if other is None else _as_flags(other)
        return f"with {theirs}, and this run has {_as_flags(self.options)}"
