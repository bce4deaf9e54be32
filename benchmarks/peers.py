"""Peers that may be missing: optional packages, and C libraries in one conda prefix."""

import ctypes
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

C_PEERS = Path(os.environ.get("C_PEERS", Path(sys.prefix, "peers")))


class Skipped(Exception):
    """The peer is not installed, or cannot do this on this CPU."""


def optional(name: str) -> ModuleType | None:
    """Import a peer, or say that it is skipped."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"{name} was skipped: it is not installed.", file=sys.stderr)
        return None


def driver(source: str, library: str, *flags: str) -> ctypes.CDLL:
    """Build and load our driver for a C library. Each call gives a copy of its own."""
    if not (found := sorted((C_PEERS / "lib").glob(f"lib{library}.so*"))):
        raise Skipped(f"it is not in {C_PEERS}")
    places = (
        f"-I{C_PEERS}/include",
        f"-L{C_PEERS}/lib",
        f"-Wl,--disable-new-dtags,-rpath,{C_PEERS}/lib",
    )
    with tempfile.TemporaryDirectory() as folder:
        own, built = Path(__file__).with_name(source), f"{folder}/driver.o"
        compiling = "cc", "-O3", "-march=native", "-ffast-math", "-fopenmp", "-fPIC", "-c"
        subprocess.run([*compiling, own, "-o", built, *places, *flags], check=True)
        # Apart, because linking with -ffast-math would flush subnormals in the whole process.
        linking = "cc", "-fopenmp", "-shared", built, found[0], "-o", f"{folder}/driver.so"
        subprocess.run([*linking, *places, *flags, "-lm"], check=True)
        return ctypes.CDLL(f"{folder}/driver.so")
