"""Putting surround channels in one order, WAV's, whatever order their format keeps them in."""

from collections.abc import Sequence

# By FFmpeg's names: front, back and side; left, centre and right; low-frequency effects; top.
WAV_ORDER = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR"
# Vorbis's order for each number of channels. Opus shares them, in its mapping family 1.
VORBIS_ORDERS = {
    3: "FL FC FR",
    5: "FL FC FR BL BR",
    6: "FL FC FR BL BR LFE",
    7: "FL FC FR SL SR BC LFE",
    8: "FL FC FR SL SR BL BR LFE",
}


def in_wav_order(speakers: Sequence[str]) -> list[int] | slice:
    """An index that sorts the channels. It keeps their order unless every speaker is known."""
    known = WAV_ORDER.split()
    if len(speakers) < 3 or not set(speakers) <= set(known):
        return slice(None)
    return sorted(range(len(speakers)), key=lambda channel: known.index(speakers[channel]))
