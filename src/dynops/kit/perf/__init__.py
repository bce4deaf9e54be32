"""Timing, profiling and tuning an operator."""
