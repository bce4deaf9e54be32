"""Peers that may be missing: optional packages, and C libraries in one conda prefix."""

import ctypes
import functools
import hashlib
import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from dynops.core.device import host_device

C_PEERS = Path(os.environ.get("C_PEERS", Path(sys.prefix, "peers")))
BUILDS = Path(__file__).parent.parent / "build/peers"  # what peers compile is kept here
OPTIMISING = "-O3", "-march=native", "-ffast-math", "-fopenmp"


class Skipped(Exception):
    """The peer is not installed, or cannot do this on this CPU."""


@functools.cache
def optional(name: str) -> ModuleType | None:
    """Import a peer, or say that it is skipped."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"{name} was skipped: it is not installed.", file=sys.stderr)
        return None


def jax_for_peers() -> ModuleType:
    """Import JAX, with float64 allowed and with what it compiles kept for later runs."""
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_compilation_cache_dir", str(BUILDS / "jax"))
    return jax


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
        _build(source, built := Path(folder, "driver.so"), *places, *flags, libraries=found[:1])
        return ctypes.CDLL(str(built))


def cached_driver(source: str, *flags: str) -> ctypes.CDLL:
    """Load our driver for a library of headers, building it only if no earlier run has."""
    recipe = Path(__file__).with_name(source).read_text(), OPTIMISING, flags, host_device().name
    built = BUILDS / f"{Path(source).stem}-{hashlib.sha256(repr(recipe).encode()).hexdigest()}.so"
    if not built.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        _build(source, built, *flags)
    return ctypes.CDLL(str(built))


def _build(source: str, built: Path, *flags: str, libraries: Sequence[Path] = ()) -> None:
    compiler, own = "c++" if source.endswith(".cpp") else "cc", Path(__file__).with_name(source)
    code = built.with_suffix(".o")
    subprocess.run([compiler, *OPTIMISING, "-fPIC", "-c", own, "-o", code, *flags], check=True)
    # Apart, because linking with -ffast-math would flush subnormals in the whole process.
    linking = compiler, "-fopenmp", "-shared", code, *libraries, "-o", built
    subprocess.run([*linking, *flags, "-lm"], check=True)
