"""Speech to text with Whisper: `python examples/transcribe.py [SOUND_OR_VIDEO] [MODEL]`.

It needs `transformers` and `torch`, and by default downloads openai/whisper-tiny (150 MB).
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperTokenizer, logging

import dynops

SPEECH = Path(__file__).with_name("speech.wav")
RATE = 16_000
WINDOW = 30 * RATE  # the model always hears 30 seconds at a time


def transcribe(speech, model, tokenizer):
    padded = torch.from_numpy(np.pad(speech, (0, max(0, WINDOW - len(speech)))))
    n_mels = model.config.num_mel_bins
    features = dynops.log_mel(padded[None], RATE, preset="whisper", n_mels=n_mels)
    # In a longer recording, the timestamps tell the model where to begin its next 30 seconds.
    tokens = model.generate(features.to(model.dtype), return_timestamps=len(speech) > WINDOW)
    return tokenizer.decode(tokens[0], skip_special_tokens=True).strip()


def main(path=SPEECH, name="openai/whisper-tiny"):
    try:
        speech, _ = dynops.read_audio(path, sample_rate=RATE, mono=True)
    except dynops.Error as error:
        sys.exit(str(error))
    logging.set_verbosity_error()
    try:
        tokenizer = WhisperTokenizer.from_pretrained(name)
        model = WhisperForConditionalGeneration.from_pretrained(name)
    except OSError as error:
        sys.exit(f"{name} cannot be downloaded: {error}")
    print(transcribe(speech, dynops.nn.swap_linears(model), tokenizer))


if __name__ == "__main__":
    main(*sys.argv[1:])
