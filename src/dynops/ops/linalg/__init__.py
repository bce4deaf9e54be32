"""Linear algebra over batches of square matrices."""
