"""Building the shared library for this Python, once, and the flags that programs need for it."""

import hashlib
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from dynops.bindings.acl.entries import Entry, library_entries
from dynops.bindings.acl.headers import c_string, definitions, header
from dynops.compiler import cache
from dynops.core.errors import CompileError, FileError
from dynops.core.files import replacing

HERE = Path(__file__).parent
LIBRARY = "dynops_acl"
WAY_OUT = "Set DYNOPS_CACHE_DIR to a folder of your own."
COMPILERS = {"CC": ("cc", "gcc", "clang"), "CXX": ("c++", "g++", "clang++")}


def compiler(variable: str) -> list[str]:
    """The compiler's command: from the variable CC or CXX, or else the first usual name found."""
    chosen = shlex.split(os.environ.get(variable, ""))
    for command in [chosen] if chosen else ([name] for name in COMPILERS[variable]):
        if shutil.which(command[0]):
            return command
    language = "C++" if variable == "CXX" else "C"
    problem = (
        f"{variable}={chosen[0]} cannot be found" if chosen else f"there is no {language} compiler"
    )
    raise CompileError(f"{problem}. Install GCC or Clang, or set {variable} to a compiler.")


def python_library() -> Path:
    """Find this Python's shared library, which a C program loads."""
    folders = [sysconfig.get_config_var(name) or "" for name in ("LIBDIR", "LIBPL")]
    folders += [f"{folders[0]}/{sysconfig.get_config_var('MULTIARCH')}", f"{sys.base_prefix}/lib"]
    stem = f"libpython{sysconfig.get_config_var('LDVERSION')}"
    for suffix, folder in itertools.product((".so.1.0", ".so"), folders):
        if (path := Path(folder, stem + suffix)).is_file():
            return path
    raise CompileError(
        f"this Python has no shared library ({stem}.so), which C programs need. Install it (on "
        "Debian, libpython3-dev), or use a Python that was built with --enable-shared."
    )


def _python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise CompileError(f"Python.h is not in {folder}. Install it (on Debian, python3-dev).")
    return folder


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def home() -> Path:
    """The cache folder for this Python environment's C files. An upgrade rebuilds it in place."""
    return cache.root() / "c" / _digest(sys.prefix)


def _is_trusted(path: Path) -> bool:
    """Whether a file exists, and no other user could have written it."""
    return path.is_file() and not cache.shared_level(path)


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files into a folder. One that is unchanged keeps its time, so Make rebuilds nothing."""
    try:
        for name, content in files.items():
            cache.make_folder((path := folder / name).parent)
            if not (_is_trusted(path) and path.read_bytes() == content):
                with replacing(path, mode=0o644) as file:
                    file.write(content)
    except OSError as error:
        raise FileError(f"cannot write in {folder}: {error.strerror}. {WAY_OUT}") from None


def _headers(entries: Sequence[Entry]) -> dict[str, bytes]:
    return {name: header(entry).encode() for entry in entries for name in entry.headers}


def include_folders(operators: Sequence[Entry] = ()) -> list[Path]:
    """Write the headers, and return their folders, with those of users' operators first."""
    own = home() / "include"
    _write(home(), {".gitignore": b"*\n"})
    _write(own, {"acl/acl.h": (HERE / "include/acl/acl.h").read_bytes()})
    _write(own, _headers(library_entries()))
    folders = [own.parent / f"operator-{_digest(entry.source)}" for entry in operators]
    for folder, entry in zip(folders, operators, strict=True):
        _write(folder, _headers([entry]))
    return [*folders, own]


def _sources() -> dict[str, bytes]:
    """The library's C files by name: those that are shipped, and those that are generated."""
    places = {
        "PYTHON_LIBRARY": python_library(),
        "PYTHON_EXECUTABLE": Path(sys.executable),
        "PACKAGE_PARENT": HERE.parents[2],
    }
    generated = {
        "installation.h": "".join(
            f"#define {name} {c_string(path)}\n" for name, path in places.items()
        ),
        "operators.c": "\n".join(
            f'#include "{e.headers[0]}"\n\n{definitions(e)}' for e in library_entries()
        ),
    }
    written = {path.name: path.read_bytes() for path in sorted((HERE / "c").glob("*.c"))}
    return written | {name: text.encode() for name, text in generated.items()}


def library() -> Path:
    """The path of the shared library, which is built if it is missing, damaged or out of date."""
    sources, (include,) = _sources(), include_folders()
    path = include.parent / "lib" / f"lib{LIBRARY}.so"
    recipe = _digest(sources, (include / "acl/acl.h").read_bytes())
    stamp = path.with_suffix(".stamp")
    is_built = _is_trusted(path) and _is_trusted(stamp)
    if is_built and stamp.read_bytes() == _digest(recipe, path.read_bytes()).encode():
        return path
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in sources.items():
            Path(scratch, name).write_bytes(source)
        command = [*compiler("CC"), "-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread"]
        command += [f"-I{include}", f"-I{_python_headers()}"]
        command += [f"-Wl,-soname,{path.name},-z,nodelete"]
        command += [*(name for name in sources if name.endswith(".c")), "-ldl", "-o", path.name]
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise CompileError(f"the C library does not build:\n{done.stderr.strip()}")
        code = Path(scratch, path.name).read_bytes()
    _write(path.parent, {path.name: code, stamp.name: _digest(recipe, code).encode()})
    return path


def compile_flags(operators: Sequence[Entry] = ()) -> list[str]:
    """The compiler's flags for a program that calls the library, and these users' operators."""
    return [f"-I{folder}" for folder in include_folders(operators)]


def link_flags() -> list[str]:
    """The linker's flags for such a program. This builds the library if need be."""
    folder = library().parent
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{LIBRARY}", "-pthread"]
