"""Layers for PyTorch models.

Importing this imports PyTorch and registers the operators with it, so that saved programs load.
"""

from dynops.integrations.pytorch.gradients import register_built_ins as _register_built_ins
from dynops.integrations.pytorch.linear import Linear, swap_linears

__all__ = ["Linear", "swap_linears"]

_register_built_ins()
