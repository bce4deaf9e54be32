"""The compile cache on disk: one file of object code for each kernel.

A file is a SHA-256 of its name and code, then the code. It is renamed into place, so racing
writers are harmless, and one that fails its checksum is compiled again.
"""

import contextlib
import functools
import hashlib
import os
import stat
import warnings
from pathlib import Path

from dynops.core.errors import FileError
from dynops.core.files import PARTIAL_SUFFIX, replacing

FORMAT_VERSION = 1
SUFFIX = ".kernel"
CHECKSUM_BYTES = 32
NOWHERE = os.devnull  # the root for a user who has no home folder: nothing can be made in it

_warned: set[Path] = set()


def root() -> Path:
    return _root(os.environ.get("DYNOPS_CACHE_DIR") or _default_root())


@functools.cache
def _default_root() -> str:
    import platformdirs

    with contextlib.suppress(RuntimeError):  # older versions leave the "~" in place instead
        if os.path.isabs(name := platformdirs.user_cache_dir("dynops")):
            return name
    return NOWHERE


@functools.cache
def _root(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))


def folder() -> Path:
    return root() / f"kernels-v{FORMAT_VERSION}"


def read(name: str) -> bytes | None:
    place = folder()
    try:
        with open(place / f"{name}{SUFFIX}", "rb") as file:
            if shared_level(place) or not is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    """Store code if possible; if not, warn once."""
    place = folder()
    try:
        make_folder(place)
        with replacing(place / f"{name}{SUFFIX}", mode=0o644) as file:
            file.write(_checksum(name, code) + code)
    except OSError as error:
        if place not in _warned:
            _warned.add(place)
            warnings.warn(
                f"dynops cannot keep compiled kernels in {place} ({error.strerror}), so each "
                "process will compile them again. Set DYNOPS_CACHE_DIR to a folder of your own.",
                RuntimeWarning,
                stacklevel=1,
            )


def has_failed() -> bool:
    """Whether this process has compiled something that it could not store."""
    return folder() in _warned


def sizes() -> list[int]:
    """Of each stored kernel, in bytes."""
    try:
        return [path.stat().st_size for path in folder().glob(f"*{SUFFIX}")]
    except OSError as error:
        raise FileError(f"cannot list {folder()}: {error.strerror}.") from None


def clear() -> int:
    """Delete our files and nothing else. Returns how many kernels there were."""
    kernels = list(folder().glob(f"*{SUFFIX}"))
    for path in (*kernels, *folder().glob(f".*{PARTIAL_SUFFIX}")):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise FileError(f"cannot delete {path}: {error.strerror}.") from None
    return len(kernels)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def is_private(status: os.stat_result) -> bool:
    """Whoever can write the cache can run code in this process: only we and root may."""
    if not hasattr(os, "geteuid"):
        return True
    others = stat.S_IWOTH | (0 if _is_own_group(status.st_gid) else stat.S_IWGRP)
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & others


@functools.cache
def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of their own name, and let it write by default."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    is_named_so = (group.gr_name, number) == (user.pw_name, user.pw_gid)
    return is_named_so and number != 0 and {*group.gr_mem} <= {user.pw_name}


def _levels(path: Path) -> list[Path]:
    """From the cache's root down to the path."""
    return [level for level in (*path.parents[::-1], path) if level.is_relative_to(root())]


def shared_level(path: Path) -> Path | None:
    """The first on the way to a path in the cache that other users can write."""
    return next((level for level in _levels(path) if not is_private(level.stat())), None)


def make_folder(path: Path) -> None:
    if path.is_relative_to(NOWHERE):
        raise FileNotFoundError(0, "there is no home folder")
    for level in _levels(path):
        level.mkdir(mode=0o755, parents=True, exist_ok=True)
        if not is_private(level.stat()):
            raise PermissionError(0, f"other users can write to {level}")
