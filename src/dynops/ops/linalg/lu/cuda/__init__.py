"""The LU on a GPU. Its strategies are `resident` and `blocked`, by the size of n.

Each step takes the first largest entry of a column as its pivot. Rows never move: a table gives
their order. The factors, a unit L below U, take the place of the matrix in the workspace.

A matrix is flagged if its pivots leave the safe range or grow too much. `fallback` then runs the
blocked LU again on a scaled copy in float64, and chooses the columns too.
"""
