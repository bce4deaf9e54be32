"""The LU on a CPU. Its strategies are `lanes`, `resident` and `blocked`, by the size of n.

Each step takes the first largest entry of one line as its pivot, and subtracts a multiple of that
line from every later one. In the lanes strategy a line is a column, as in LAPACK. The other two
factor the transpose, so their lines are the rows that the caller has in memory. Multipliers are
true quotients, so that a repeated line cancels exactly.

A matrix needs the fallback if its pivots leave the safe range or grow too much. `retry` and
`rook_pivoting` then factor it more carefully.
"""
