"""Windowing and transforming frames on a GPU."""
