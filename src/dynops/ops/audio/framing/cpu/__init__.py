"""Windowing and transforming frames on a CPU."""
