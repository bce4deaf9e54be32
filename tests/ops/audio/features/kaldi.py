"""kaldi-native-fbank, with our names for its options."""

import kaldi_native_fbank as knf
import numpy as np

THEIRS = {"n_mels": "num_bins", "n_mfcc": "num_ceps", "preemphasis_coefficient": "preemph_coeff"}
THEIRS |= {"frame_length": "frame_length_ms", "frame_shift": "frame_shift_ms"}


def by_kaldi(x, rate, is_mfcc=False, **options):
    settings = knf.MfccOptions() if is_mfcc else knf.FbankOptions()
    for ours, value in ({"samp_freq": rate, "dither": 0} | options).items():
        name = THEIRS.get(ours, ours)
        parts = settings.frame_opts, settings.mel_opts, settings
        setattr(next(part for part in parts if hasattr(part, name)), name, value)
    computer = (knf.OnlineMfcc if is_mfcc else knf.OnlineFbank)(settings)
    computer.accept_waveform(rate, x)
    computer.input_finished()
    frames = [computer.get_frame(n) for n in range(computer.num_frames_ready)]
    return np.array(frames, "float32")
