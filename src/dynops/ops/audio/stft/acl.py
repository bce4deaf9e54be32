"""`aclStft`, with the rules of the C interface."""

from collections.abc import Mapping
from typing import Any

from dynops.bindings.acl.entries import Entry, camel_case
from dynops.core.dtypes import COMPLEXES, complex_dtype, part_dtype
from dynops.core.errors import InvalidTypeError

DTYPES = ("float32", "float64", *COMPLEXES)


def _check_dtypes(arguments: Mapping[str, Any]) -> None:
    """Hold the window and `out` to the signal's dtype, as the C interface requires."""
    own, window, out = arguments["x"].dtype, arguments["window"], arguments["out"]
    if own.name not in DTYPES:
        return  # the prototype refuses it
    if window and window.dtype != own:
        raise InvalidTypeError(f"window has dtype {window.dtype}, but must have that of x, {own}.")
    wanted = complex_dtype(part_dtype(own)) if arguments["return_complex"] else part_dtype(own)
    if out.dtype != wanted:
        raise InvalidTypeError(f"out has dtype {out.dtype}, but the result is {wanted}.")


STFT = Entry(
    "aclStft",
    ("aclnnop/acl_stft.h",),
    "stft",
    {"x": "self", "window": "windowOptional"}
    | camel_case(
        "out", "n_fft", "hop_length", "win_length", "normalized", "onesided", "return_complex"
    ),
    narrowed={
        "x": {"dtypes": DTYPES, "max_rank": 2, "dtype_hint": ""},
        "window": {"dtypes": DTYPES},
        "hop_length": {"required": True},
        "win_length": {"required": True},
    },
    fixed={"center": False},
    check_dtypes=_check_dtypes,
)
