"""Spectrograms and log-mel features: the STFT's stages, with another epilogue."""
