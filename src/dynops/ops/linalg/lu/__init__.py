"""The LU factorisation with partial pivoting, which determinants, `inv` and `solve` share."""
