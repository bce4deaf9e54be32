"""The matrix product on a GPU."""
