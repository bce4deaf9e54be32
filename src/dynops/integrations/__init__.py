"""PyTorch and Dask. Each is imported only when one of its arrays needs it."""
