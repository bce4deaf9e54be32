"""Kaldi's filterbank features."""
