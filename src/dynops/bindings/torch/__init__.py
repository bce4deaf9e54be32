"""Operators as PyTorch sees them."""
