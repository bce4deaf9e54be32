"""A noise gate on live audio, there and back: `python examples/live_filter.py`.

Chunks of 10 ms stand in for a microphone. Each bin that is not well above the noise is turned down.
"""

from pathlib import Path

import numpy as np
import soundfile

import dynops

N_FFT, HOP, NOISE = 512, 160, 0.02
THRESHOLD = 3 * NOISE**2 * 3 / 8 * N_FFT  # three times the noise's power in a bin, under Hann

speech, rate = soundfile.read(Path(__file__).with_name("speech.wav"), dtype="float32")
noisy = speech + NOISE * np.random.default_rng(0).standard_normal(len(speech), "float32")

analysis = dynops.StreamingStft(N_FFT, HOP, window="hann")  # both compile here, not in the loop
synthesis = dynops.StreamingIstft(N_FFT, HOP, window="hann")


def gated(spectra: np.ndarray) -> np.ndarray:
    power = spectra.real**2 + spectra.imag**2
    return spectra * (power / (power + np.float32(THRESHOLD)))


played = [
    synthesis.push(gated(analysis.push(noisy[start : start + HOP])))
    for start in range(0, len(noisy), HOP)
]
played += [synthesis.push(gated(analysis.flush())), synthesis.flush(len(noisy))]

for name, signal in {"in": noisy, "out": np.concatenate(played)}.items():
    ratio = 10 * np.log10(np.sum(speech**2) / np.sum((signal - speech) ** 2))
    print(f"Signal to noise, {name}: {ratio:.1f} dB")
delay = analysis.delay + synthesis.delay - HOP
print(f"The output is {delay} samples behind, or {1000 * delay / rate:.0f} ms")
