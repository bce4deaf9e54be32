"""How Python, PyTorch, Dask and C reach an operator. Nothing here names one."""
