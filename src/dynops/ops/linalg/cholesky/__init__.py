"""The Cholesky factor: substitution through the rows found so far, then a square root."""
