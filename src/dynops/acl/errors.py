"""The failures that only a C program can have. `acl.h` lists the same numbers."""

from dynops.core.errors import Error, MissingArgumentError


class NotInitializedError(Error):
    status = 100001


class InitializedError(Error):
    status = 100002


class BadPointerError(Error):
    status = 100003


class BadHandleError(Error):
    status = 100004


class InUseError(Error):
    status = 100005


def not_null(**pointers: int) -> None:
    for name, pointer in pointers.items():
        if not pointer:
            raise MissingArgumentError(f"{name} is NULL.")
