"""The power or magnitude spectrogram."""
