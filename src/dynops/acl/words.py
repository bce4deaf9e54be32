"""A C program's arguments and results, as unsigned 64-bit words."""

import ctypes
import struct


def signed(word: int) -> int:
    return word - (word >> 63 << 64)


def read(address: int, count: int, code: str) -> tuple[int, ...]:
    """An array of 8-byte numbers, with a format code of `struct`."""
    return struct.unpack(f"{count}{code}", ctypes.string_at(address, 8 * count)) if count else ()


def write(address: int, word: int) -> None:
    ctypes.c_uint64.from_address(address).value = word
