"""Linear systems and inverses, by substitution through one triangle or the two of an LU.

An inverse is the solution for the identity, and each column of a result has the bits that it would
have alone.
"""
