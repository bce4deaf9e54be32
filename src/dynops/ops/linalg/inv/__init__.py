"""The inverse of a matrix, which is the solution of a x = I."""
