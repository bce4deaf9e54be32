"""Turning a parsed module into the tables that the C code runs.

Every operand becomes a register. Literals, labels and addresses are the first registers, whose
values are set at the launch.
"""

import ctypes
import itertools
import re
from collections.abc import Sequence

import numpy as np

from tests.cuda.emulator.instructions import Form, decode
from tests.cuda.emulator.ptx import Module, UnknownInstruction, Variable

SHARED_START, CONSTANT_START, LOCAL_START = 1024, 4096, 1 << 20  # as in machine.h
ALIGNMENT = 16  # of each variable
SPECIAL_REGISTERS = ["%tid.x", "%ntid.x", "%laneid"]
SPECIAL_REGISTERS += [f"%{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"]
DISCARDED = "_"

TABLES = "forms", "code", "registers", "listing", "literals", "parameters", "constants"
COUNTS = "literal_count", "register_count", "parameter_count"
COUNTS += "constant_bytes", "local_bytes", "architecture"


class Kernel(ctypes.Structure):
    """A loaded kernel. `machine.h` describes the fields."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in TABLES),
        *((name, ctypes.c_int32) for name in COUNTS),
    )


def _laid_out(variables: Sequence[Variable]) -> tuple[dict[str, int], int]:
    """The offset of each variable, and the size of all."""
    sizes = (variable.size + -variable.size % ALIGNMENT for variable in variables)
    *offsets, end = itertools.accumulate(sizes, initial=0)
    return dict(zip((variable.name for variable in variables), offsets, strict=True)), end


def _literal(word: str) -> int:
    """The bits of a number. A float is written as its bits, in hexadecimal."""
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", word):
        return int(word[2:], 16)
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9]\d*)U?", word):
        return int(word.rstrip("U"), 0) % 2**64
    raise UnknownInstruction(f"unknown operand: {word}")


def load(module: Module) -> Kernel:
    """Make the tables of a module. The result keeps them alive."""
    offsets, constant_bytes = _laid_out(module.parameters + module.tables)
    constants = np.zeros(constant_bytes, np.uint8)
    for name, _, values in module.tables:
        constants[offsets[name] :][: len(values)] = np.frombuffer(values, np.uint8)
    local_offsets, local_bytes = _laid_out(module.local_variables)
    symbols = {name: CONSTANT_START + offset for name, offset in offsets.items()}
    symbols |= {name: LOCAL_START + offset for name, offset in local_offsets.items()}
    symbols |= module.labels | {"global_smem": SHARED_START}
    symbols |= dict.fromkeys((*SPECIAL_REGISTERS, DISCARDED), 0)

    words = [word for s in module.statements for operand in s.operands for word in operand]
    used = dict.fromkeys((*words, *(s.guard for s in module.statements if s.guard)))
    fixed = [*dict.fromkeys(SPECIAL_REGISTERS) | {w: 0 for w in used if w not in module.registers}]
    literals = [symbols[word] if word in symbols else _literal(word) for word in fixed]
    numbers = {word: number for number, word in enumerate(dict.fromkeys(fixed) | used)}

    forms: dict[tuple[str, tuple[int, ...]], int] = {}
    code, first_register, first_letter = [], 0, 0
    for opcode, operands, guard, is_negated, text in module.statements:
        lengths = tuple(map(len, operands))
        form = forms.setdefault((opcode, lengths), len(forms))
        code.append((form, first_register, numbers.get(guard, -1), is_negated, first_letter))
        first_register += sum(lengths)
        first_letter += len(text.encode()) + 1
    listing = "".join(f"{statement.text}\0" for statement in module.statements).encode()

    tables = (
        np.frombuffer((Form * len(forms))(*itertools.starmap(decode, forms)), np.uint8),
        np.array(code, np.int32),
        np.array([numbers[word] for word in words], np.int32),
        np.frombuffer(listing, np.uint8),
        np.array(literals, np.uint64),
        np.array([(offsets[name], size) for name, size, _ in module.parameters], np.uint64),
        constants,
    )
    counts = len(literals), len(numbers), len(module.parameters), constant_bytes, local_bytes
    kernel = Kernel(*(table.ctypes.data for table in tables), *counts, module.architecture)
    kernel.tables = tables
    return kernel
