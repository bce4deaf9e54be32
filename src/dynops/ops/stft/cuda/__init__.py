"""The STFT on a GPU."""
