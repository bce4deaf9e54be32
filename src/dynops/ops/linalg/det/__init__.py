"""Determinants and their logarithms, by the LU with partial pivoting that `solve` uses too.

The matrix that is factored is the transpose, whose columns are the rows that the caller has in
memory. They are called lines. Each step takes the first largest entry of its line as the pivot, and
subtracts a multiple of the line from every later one. The multiplier is a true quotient, so a
repeated line cancels exactly.
"""
