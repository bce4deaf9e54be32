"""The options that decide the features of `dynops stft`, as an output folder records them."""

import hashlib
import json
import shlex
import warnings
from typing import NamedTuple

from dynops.cli.commands.analysis import Recipe
from dynops.cli.commands.options import Feature
from dynops.cli.commands.recipes import DEFAULTS, recipe_for
from dynops.cli.io.record import Options, Record
from dynops.core.errors import Error

PROBE_RATES = (16_000, 48_000)  # two, since some defaults follow the rate


def _recipe(options: Options) -> Recipe:
    rest = {**options}
    kind, preset, resample, _ = (rest.pop(n, None) for n in ("kind", "preset", "resample", "mono"))
    return recipe_for(
        Feature(str(kind)) if kind else None,
        str(preset) if preset else None,
        rest,
        resample if isinstance(resample, int) else None,
    )


def _meaning(options: Options) -> object:
    """A value that all spellings of the same features share, as with and without a default."""
    try:
        with warnings.catch_warnings(action="ignore"):
            recipe = _recipe(options)
            features = [*map(recipe.features, PROBE_RATES)]
    except (Error, KeyError, TypeError, ValueError):  # a record may hold anything
        return options
    return recipe.name, recipe.is_whisper, features, options.get("resample"), options.get("mono")


def _as_flags(options: Options) -> str:
    words = []
    for name, value in options.items():
        words.append(f"--{'no-' * (value is False)}{name.replace('_', '-')}")
        words += [] if isinstance(value, bool) else [str(value)]
    return shlex.join(words) or "the default options"


class Request(NamedTuple):
    options: Options  # by the names of their flags, and without those left at their defaults
    sample_rate: int | None  # it describes a file, so it may differ within a folder

    @classmethod
    def of(cls, every: Options, sample_rate: int | None) -> "Request":
        usual = {**DEFAULTS, "mono": False}
        given = {name: x for name, x in every.items() if x is not None and x != usual.get(name)}
        return cls(given, sample_rate)

    def recipe(self) -> Recipe:
        return _recipe(self.options)

    def identify(self, record: Record) -> tuple[str, Options]:
        for options_id, options in record.options.items():
            if options == self.options or _meaning(options) == _meaning(self.options):
                return options_id, options
        text = json.dumps(self.options, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12], self.options

    def contrast(self, other: Options | None) -> str:
        theirs = "options that the record has lost" if other is None else _as_flags(other)
        return f"with {theirs}, and this run has {_as_flags(self.options)}"
