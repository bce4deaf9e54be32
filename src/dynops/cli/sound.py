"""Reading a sound file."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import FileError

BLOCK_FRAMES = 1 << 20
# How libsndfile's log notes a header that does not match the file: in WAV or AIFF, and in RF64.
WRONG_SIZE = re.compile(r"(?:data|SSND) *: *(?P<stated>\d+) \(should be (?P<real>\d+)\)")
WRONG_COUNT = re.compile(r"frame count (?P<real>\d+) does not match .* of (?P<stated>\d+)")


class Sound(NamedTuple):
    samples: Array  # (time,) if mono, else (channels, time); full scale is 1
    rate: int


def read_sound(path: Path) -> Sound:
    import soundfile

    try:
        # By descriptor, so that the format comes from the contents and never from the name.
        with open(path, "rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            dtype = "float64" if file.subtype == "DOUBLE" else "float32"
            blocks = []
            # In blocks: the length in the header is only a claim.
            while len(block := file.read(max(1, BLOCK_FRAMES // file.channels), dtype)):
                blocks.append(block)
            rate, log = file.samplerate, file.extra_info
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise FileError(f"cannot read {path} as sound: {error.error_string}") from None

    if not blocks:
        raise FileError(f"{path} holds no samples.")
    samples = np.concatenate(blocks)
    sizes = WRONG_SIZE.search(log) or WRONG_COUNT.search(log)
    if sizes and int(sizes["stated"]) > int(sizes["real"]):
        warnings.warn(
            f"{path} is shorter than its header says; it may be truncated. "
            f"Using the {len(samples) / rate:.2f} s that are there.",
            stacklevel=1,
        )
    return Sound(samples.T, rate)
