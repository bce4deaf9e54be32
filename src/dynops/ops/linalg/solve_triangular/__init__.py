"""Triangular linear systems, by substitution alone."""
