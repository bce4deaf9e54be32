"""Filtering by blocks on a GPU: direct sums, or chunks of blocks through the FFT's passes."""
