"""`inv` on a GPU."""

from dynops.ops.linalg.substitution.cuda import INV as INV
