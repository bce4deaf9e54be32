"""Spectrograms and log-mel features on a GPU."""
