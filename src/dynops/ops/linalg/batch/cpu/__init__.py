"""What the CPU's kernels share: arithmetic, finding and copying matrices, and failures."""
