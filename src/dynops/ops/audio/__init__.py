"""Audio operators: the STFT, its inverse, and the features that are built on it."""
