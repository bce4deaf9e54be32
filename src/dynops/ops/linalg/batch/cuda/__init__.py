"""What the GPU's kernels for small matrices share."""
