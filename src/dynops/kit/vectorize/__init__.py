"""`dynops.vectorize`: a function of one item as an operator. `compiler/items/` compiles it."""
