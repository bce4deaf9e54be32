"""Linear systems, by LU factorisation and substitution."""
