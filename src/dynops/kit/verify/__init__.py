"""Checking an operator against its reference, compiled or in the simulator.

These terms are used throughout:

- The reference is the operator's own NumPy version.
- The exact result is what the reference gives in float64.
- The baseline is what the reference gives in the kernel's precision. Its error sets the bar.
- A case is the shapes, dtypes and attributes of one call. A draw is one set of random data for it.
- Hard data is random data that has been given one of the patterns in `patterns.py`.
- An operator has a `definition` if a user wrote it, and none if it is built in.
"""
