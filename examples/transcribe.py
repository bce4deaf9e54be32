"""Speech to text with Whisper, on dynops' features: `python examples/transcribe.py [SOUND]`.

It needs `transformers` and `torch`, and downloads openai/whisper-tiny (150 MB).
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import dynops

MODEL, RATE = "openai/whisper-tiny", 16_000
SAMPLES = 30 * RATE  # the model always hears 30 seconds

try:
    processor = WhisperProcessor.from_pretrained(MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
except OSError as error:
    sys.exit(f"{MODEL} cannot be downloaded: {error}")


def transcribe(features: torch.Tensor) -> str:
    tokens = model.generate(features, language="en", task="transcribe")
    return processor.decode(tokens[0], skip_special_tokens=True).strip()


path = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("speech.wav")
sound, rate = soundfile.read(path, dtype="float32", always_2d=True)
speech = soxr.resample(sound.mean(1), rate, RATE)[:SAMPLES]

padded = torch.from_numpy(np.pad(speech, (0, SAMPLES - len(speech))))
ours = dynops.log_mel(padded[None], RATE, preset="whisper")
theirs = processor(speech, sampling_rate=RATE, return_tensors="pt").input_features

print(f"dynops:       {transcribe(ours)}")
print(f"transformers: {transcribe(theirs)}")
print(f"The features differ by at most {(ours - theirs).abs().max():.1e}")
