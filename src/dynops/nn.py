"""Layers for PyTorch models. Importing this imports PyTorch."""

from dynops.integrations.pytorch.linear import Linear, swap_linears

__all__ = ["Linear", "swap_linears"]
