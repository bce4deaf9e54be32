"""Determinants and their logarithms, as the product of an LU's pivots, and their gradient."""
