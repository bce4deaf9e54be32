"""The inverse STFT on a GPU."""
