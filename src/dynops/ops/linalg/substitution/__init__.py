"""Linear systems and inverses, by substitution through a triangle or the two of `logdet`'s LU.

That LU exchanges columns: a P = L U, with L unit. So x = P inverse(U) inverse(L) b. An inverse is
the solution for the identity, and each column of a result has the bits that it would have alone.
"""
