"""Building the emulator's C code, and loading it as `libcuda.so.1`."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import llvmlite.binding
import triton

COMPILER = shutil.which(os.environ.get("CC", "cc"))
FOLDER = Path(__file__).parents[3] / "build" / "emulator"
NAME = "libcuda.so.1"
SOURCES = sorted((Path(__file__).parent / "c").glob("*.[ch]"))
CUDA_HEADERS = Path(triton.__file__).parent / "backends" / "nvidia" / "include"
FLAGS = (
    *("-std=gnu11", "-O3", "-march=native", "-Wall", "-Wno-unused-variable"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-trapping-math", "-fno-math-errno"),
    *("-shared", "-fPIC", "-fno-semantic-interposition", f"-Wl,-soname,{NAME},-Bsymbolic"),
)


def build_library() -> Path:
    """Compile the library, unless that has been done for these sources on this kind of CPU."""
    inputs = FLAGS, llvmlite.binding.get_host_cpu_features().flatten(), triton.__version__
    digest = hashlib.sha256(repr(inputs).encode() + b"".join(map(Path.read_bytes, SOURCES)))
    library = FOLDER / digest.hexdigest()[:16] / NAME
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")  # other test workers may build it too
        sources = [path for path in SOURCES if path.suffix == ".c"]
        subprocess.run(
            [COMPILER, *FLAGS, f"-I{CUDA_HEADERS}", *sources, "-o", draft, "-lm"], check=True
        )
        draft.replace(library)
    return library


@functools.cache
def load_library() -> ctypes.CDLL:
    """Load the library. From then on it is what anything in this process gets for its name."""
    library = ctypes.CDLL(build_library())
    library.allow_memory.argtypes = ctypes.c_uint64, ctypes.c_uint64, ctypes.c_bool
    library.allow_memory.restype = ctypes.c_bool
    return library
