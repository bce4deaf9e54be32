"""Log-determinants on a GPU."""
