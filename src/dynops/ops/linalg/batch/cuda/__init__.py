"""What the GPU's kernels for batches of matrices share."""
