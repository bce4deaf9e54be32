"""Filtering by blocks on a CPU. A thread takes one block at a time through a list of stages."""
