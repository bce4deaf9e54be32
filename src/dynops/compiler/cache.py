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

from dynops.core.files import PARTIAL_SUFFIX, file_errors, replacing

FORMAT_VERSION = 1
SUFFIX = ".kernel"
CHECKSUM_BYTES = 32
NOWHERE = os.devnull  # the root for a user who has no home folder: nothing can be made in it

_warned: set[Path] = set()


def root() -> Path:
    """The folder that holds all that dynops stores: `DYNOPS_CACHE_DIR`, or the user's cache."""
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
    """The folder that holds compiled kernels in the current format."""
    return root() / f"kernels-v{FORMAT_VERSION}"


def read(name: str) -> bytes | None:
    """The code stored under a name, or None if it is absent, damaged or writable by others."""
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
        # Another process may have just stored it, and Windows will not replace a file that is open.
        if place not in _warned and read(name) is None:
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
    """The size in bytes of each stored kernel."""
    with file_errors("list", folder()):
        return [path.stat().st_size for path in folder().glob(f"*{SUFFIX}")]


def clear() -> int:
    """Delete our files and nothing else. Returns how many kernels there were."""
    kernels = list(folder().glob(f"*{SUFFIX}"))
    for path in (*kernels, *folder().glob(f".*{PARTIAL_SUFFIX}")):
        with file_errors("delete", path):
            path.unlink(missing_ok=True)
    return len(kernels)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can write a file or folder.

    Whoever can write the cache can run code in this process.
    """
    if not hasattr(os, "geteuid"):
        return True
    others = stat.S_IWOTH | (0 if _is_own_group(status.st_gid) else stat.S_IWGRP)
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & others


@functools.cache
def _is_own_group(number: int) -> bool:
    """Whether a group has this user as its only member.

    Many systems give each user a group of their own name, and let it write by default.
    """
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    is_named_so = (group.gr_name, number) == (user.pw_name, user.pw_gid)
    return is_named_so and number != 0 and {*group.gr_mem} <= {user.pw_name}


def _levels(path: Path) -> list[Path]:
    """The folders from the cache's root down to a path, and the path itself."""
    return [level for level in (*path.parents[::-1], path) if level.is_relative_to(root())]


def shared_level(path: Path) -> Path | None:
    """The first folder or file on the way to a path in the cache that others can write."""
    return next((level for level in _levels(path) if not is_private(level.stat())), None)


def make_folder(path: Path) -> None:
    """Make a folder in the cache. Raises `OSError` if other users could write on the way to it."""
    if path.is_relative_to(NOWHERE):
        raise FileNotFoundError(0, "there is no home folder")
    for level in _levels(path):
        level.mkdir(mode=0o755, parents=True, exist_ok=True)
        if not is_private(level.stat()):
            raise PermissionError(0, f"other users can write to {level}")
