"""The back end for GPUs. Only `launch`, which is plain data, is imported before a GPU is used."""
