"""Linear algebra over batches of square matrices.

Each operator has a folder. They share `batch/` (operands, arithmetic, copying and failures), `lu/`
(the LU factorisation) and `substitution/` (solving with triangular factors). An item is one matrix
of the batch, with its place in the other operands.
"""
