"""Checking an operator against its reference, compiled or in the simulator."""
