"""Calls of `spectrogram`, `log_mel`, `fbank` and `mfcc`, resolved into their `Features`."""

import math
from dataclasses import replace

from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, check_fits
from dynops.ops.audio.features import kaldi
from dynops.ops.audio.features.filters import BYTES_WHILE_BUILT, Cepstra, MelDesign, fitting_n_fft
from dynops.ops.audio.features.pipeline import Features, Normalisation
from dynops.ops.audio.features.presets import FIX_N_FFT, NEMO_GUARD, WHISPER_RESCALING, with_preset
from dynops.ops.audio.framing import settings as stft
from dynops.ops.audio.framing.parameters import PCM_HINT

MEL_DESIGN = ("n_mels", "f_min", "f_max", "mel_scale", "mel_norm")
# The endings of the operators that serve a gradient. They take their feature operator's arguments.
PARTS = "rows", "gradient"
# The arguments that `mfcc` takes with any preset.
FOR_ANY_PRESET = {
    *("sample_rate", "n_mfcc", "preset", "n_mels", "pad_value"),
    *("norm_means", "norm_vars", "ddof", "ragged_frames"),
}


def _design(call: Call) -> MelDesign:
    """The mel filters that a call's arguments describe."""
    given = call.attributes
    values = (given[name] for name in ("sample_rate", "n_fft", *MEL_DESIGN))
    # The presets' libraries take a band beyond Nyquist, whose last filters are cut or empty.
    design = MelDesign.checked(call.operator, *values, may_pass_nyquist=bool(given["preset"]))
    rate, n_fft = design.sample_rate, design.n_fft
    if given["preset"] == "torchaudio" and n_fft > 1 and rate >= 2:
        # torchaudio puts the last bin at rate // 2, which is wrong if the rate or n_fft is odd.
        return replace(design, sample_rate=rate // 2 * n_fft / (n_fft // 2))
    return design


def _with_fitting_n_fft(call: Call) -> Call:
    """Grow a default `n_fft` until no filter is empty, unless another argument depends on it."""
    if call.given.keys() & FIX_N_FFT or "filters" in call.inputs:
        return call
    window = call.inputs.get("window")
    if window and window.size == call.attributes["n_fft"]:
        return call
    n_fft = fitting_n_fft(call.operator, _design(call))
    if window and window.size != n_fft:  # a callable has been asked for the grown length
        return call
    return replace(call, attributes={**call.attributes, "n_fft": n_fft})


def _filters(call: Call, bins: int) -> MelDesign | Spec:
    """The caller's own filters, checked against the bins, or else the design of ours."""
    given = call.attributes
    if not (own := call.inputs.get("filters")):
        return _design(call)
    if conflicts := [name for name in MEL_DESIGN if name in call.given]:
        raise InvalidValueError(
            f"{call.operator}: {conflicts[0]} designs filters, so it cannot go with your own. "
            "Leave it out."
        )
    if own.shape[1] != bins:
        raise InvalidValueError(
            f"{call.operator}: filters has shape {own.shape}, but must be (mels, {bins}) for "
            f"n_fft={given['n_fft']}.{' Pass filters.T.' * (own.shape[0] == bins)}"
        )
    return own


def _epsilon(call: Call) -> float:
    """The number under the root of each magnitude, checked against the power."""
    epsilon: float = call.attributes.get("epsilon", 0)
    if epsilon and (power := call.attributes["power"]) != 1:
        raise InvalidValueError(
            f"{call.operator}: epsilon={epsilon:g} goes under the root of a magnitude, so it needs "
            f"power=1, and not {power:g}. Pass power=1, or epsilon=0."
        )
    return epsilon


def _log_mel(call: Call) -> Features:
    """The pipeline as far as the clamp, for `log_mel` and for `mfcc` without Kaldi's preset."""
    call = _with_fitting_n_fft(call)
    given, s = call.attributes, stft.resolve(call)
    if given["preset"] == "torchaudio" and s.normalized:  # by the window's energy, and not by n_fft
        s = replace(s, normalized=False, has_unit_window=True)
    is_centred = given["center"] and given["padding"] is None
    if given["preset"] == "whisper" or (given["preset"] == "nemo" and is_centred):
        # Both drop the last frame.
        s = replace(s, covered=s.covered + s.hop, frames=max(0, s.frames - 1))
    return Features(
        s,
        power=given["power"],
        epsilon=_epsilon(call),
        filters=_filters(call, s.bins),
        log=given["log"],
        floor=given["floor"],
        offset=given["offset"],
        dynamic_range=None if given["dynamic_range"] == math.inf else given["dynamic_range"],
        rescaling=WHISPER_RESCALING if given["preset"] == "whisper" else (0, 1),
    )


def _mfcc(call: Call) -> Features:
    """The pipeline of `log_mel` or of `fbank`, by the preset, and then the cosine transform."""
    given, is_kaldi = call.attributes, call.attributes["preset"] == "kaldi"
    for name in (*call.given, *call.inputs.keys() & {"window", "filters"}):
        if name not in FOR_ANY_PRESET and (name in kaldi.OPTIONS) != is_kaldi:
            rule = "has no meaning with" if is_kaldi else "is Kaldi's, and needs"
            way_out = " Kaldi's is called preemphasis_coefficient." * (name == "preemphasis")
            raise InvalidValueError(f"mfcc: {name} {rule} preset='kaldi'.{way_out}")
    f = kaldi.features(call) if is_kaldi else _log_mel(call)
    if given["n_mfcc"] > f.mels:
        raise InvalidValueError(
            f"mfcc: n_mfcc={given['n_mfcc']} must be at most the number of filters, {f.mels}. "
            "Use fewer n_mfcc, or more n_mels."
        )
    check_fits("mfcc: the cosine transform needs", BYTES_WHILE_BUILT * given["n_mfcc"] * f.mels)
    lifter, first_phase = (given["cepstral_lifter"], 0) if is_kaldi else (given["lifter"], 1)
    has_energy, is_htk = bool(f.energy), given["htk_compat"]
    cepstra = Cepstra(given["n_mfcc"], f.mels, lifter, first_phase, has_energy, is_htk)
    return replace(f, cepstra=cepstra)


def resolve(call: Call) -> Features:
    """Resolve and check a call of a feature operator. One of `stft` has only its framing."""
    name, _, part = call.operator.rpartition("_")
    if part in PARTS:
        return resolve(replace(call, operator=name)).up_to_rows
    if call.operator in ("stft", "spectrogram"):
        return Features(stft.resolve(call), call.attributes.get("power", 1), _epsilon(call))
    if call.operator == "fbank":
        f = kaldi.features(call)
    else:
        call = with_preset(call)
        f = _mfcc(call) if call.operator == "mfcc" else _log_mel(call)
    if call.inputs["x"].dtype.kind == "i" and not f.stft.preparation:
        raise InvalidTypeError(f"mfcc: x has dtype int16, which needs preset='kaldi'. {PCM_HINT}")
    given = call.attributes
    centres = given["norm_vars"] if given["norm_means"] is None else given["norm_means"]
    if centres or given["norm_vars"]:
        guard = NEMO_GUARD * (given.get("preset") == "nemo")
        how = Normalisation(centres, given["norm_vars"], given["ddof"], guard)
        f = replace(f, normalisation=how)
    return f if given["pad_value"] == stft.SILENCE else replace(f, pad_value=given["pad_value"])
