"""`inv` on a CPU."""

from dynops.ops.linalg.substitution.cpu import INV as INV
