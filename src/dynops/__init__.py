"""Dynamic-shape math operators, compiled for the CPU or GPU that they run on.

`__init__.pyi` lists the public names. Each is imported on first use.
"""

import re as _re

from dynops.core.forking import import_whole as _import_whole

__version__ = "0.3.0"

# Not lazy_loader: it cannot read a stub from a zip, and `fork` would not wait for its imports.
_STUB = __spec__.loader.get_data(f"{__path__[0]}/__init__.pyi").decode()
_HOMES = {name: home for home, name in _re.findall(r"from (dynops\S*) import (\w+) as", _STUB)}
__all__ = [name for name in _HOMES if name != "nn"]  # which needs PyTorch


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'dynops' has no attribute {name!r}")
    if _HOMES[name] == "dynops":
        return _import_whole(f"dynops.{name}")
    globals()[name] = getattr(_import_whole(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
