"""Mel-frequency cepstral coefficients."""
