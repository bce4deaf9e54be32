"""The lengths of unequal clips. They are data, so they are checked when a plan runs."""

import contextlib
from collections.abc import Iterator

import numpy as np

from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec, array_at
from dynops.ops.stft.framing import LENGTHS
from dynops.ops.stft.settings import Settings
from dynops.runtime.pool import operand_address


@contextlib.contextmanager
def copying_lengths(s: Settings, offset: int, operands: bytes, workspace: int) -> Iterator[None]:
    """The kernels read the checked copy, whatever happens to the caller's array meanwhile."""
    assert s.lengths
    given = array_at(operand_address(operands, LENGTHS), s.lengths)
    copy = array_at(workspace + offset, Spec(s.batch, np.int64))
    with np.errstate(invalid="ignore"):
        np.copyto(copy, given, casting="unsafe")
    is_wrong = (copy != given) | (copy > s.length) | ((copy < s.shortest) & (copy != 0))
    if is_wrong.any():
        index = np.unravel_index(is_wrong.argmax(), s.batch)
        raise InvalidValueError(
            f"{s.operator}: lengths[{', '.join(map(str, index))}] is {given[index]:g}, but must be "
            f"a whole number from {s.shortest} to {s.length}, or 0 for no clip. With "
            "center=True and pad_mode='constant', a clip may be any shorter."
        )
    yield
