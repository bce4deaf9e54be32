"""The compiler behind `dynops.vectorize`: NumPy code for one item becomes a kernel for a batch."""
