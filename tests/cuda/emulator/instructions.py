"""The instructions that the emulator knows, and what their modifiers mean."""

import ctypes
import functools
import itertools
import re
from typing import NamedTuple

from tests.cuda.emulator.library import load_library
from tests.cuda.emulator.ptx import UnknownInstruction

MOST_OPERANDS = 8
FLAGS = "flushes", "saturates", "transposes", "takes_carry", "gives_carry", "is_collective"
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8
OUTCOMES = {"eq": EQUAL, "ne": LESS | GREATER, "num": LESS | EQUAL | GREATER, "nan": UNORDERED}
OUTCOMES |= {"lt": LESS, "le": LESS | EQUAL, "gt": GREATER, "ge": GREATER | EQUAL}
OUTCOMES |= {f"{name}u": OUTCOMES[name] | UNORDERED for name in "eq ne lt le gt ge".split()}  # noqa: SIM905
OUTCOMES |= {"lo": LESS, "ls": LESS | EQUAL, "hi": GREATER, "hs": GREATER | EQUAL}

# What each word in capitals stands for, in the patterns below.
WORDS = {
    "INTEGER": r"[bsu](?:8|16|32|64)",
    "FLOAT": r"(?:f16|bf16|f32|f64)",
    "ANY": r"(?:[bsu](?:8|16|32|64)|f32|f64|pred)",
    "ROUND": r"(?:\.r[nzmp])?",
    "FLUSH": r"(?:\.ftz)?",
    "SATURATE": r"(?:\.sat)?",
    "COMPARISON": f"(?:{'|'.join(OUTCOMES)})",
    "SHARED": r"shared(?:::cta|::cluster)?",
    "HINTS": r"(?:\.(?:nc|ca|cg|cs|L[12]::\w+))*",
    "SCOPE": r"(?:\.(?:global|gpu|cta|relaxed|acq_rel))+",
    "VECTOR": r"(?:\.v[248])?",
    "SHAPE": r"m\d+n\d+k\d+",
}


class Rule(NamedTuple):
    """Opcodes that one handler runs. The pattern's groups complete the handler's name."""

    pattern: str
    handler: str
    operand_counts: tuple[int, ...]
    is_collective: bool = False  # whether it waits for all the lanes of the warp


RULES = (
    Rule(r"bra(?:\.uni)?", "branch", (1,)),
    Rule(r"ret|exit", "leave", (0,)),
    Rule(r"trap", "trap", (0,)),
    Rule(r"(?:bar|barrier)\.sync(?:\.aligned)?", "barrier", (1,), True),
    Rule(r"bar\.warp\.sync", "no_effect", (1,), True),
    Rule(r"fence\.(?:proxy\.async\.SHARED|mbarrier_init[.\w]*)", "no_effect", (0,)),
    # Integers and bits.
    Rule(r"(add|sub|div|rem|min|max|shl|shr)\.INTEGER", "integer", (3,)),
    Rule(r"(and|or|xor)\.ANY", "integer", (3,)),
    Rule(r"(not|neg|abs|popc|clz)\.(?:INTEGER|pred)", "integer", (2,)),
    Rule(r"(mul)\.(?:lo|wide|(hi))\.INTEGER", "integer", (3,)),
    Rule(r"(mad)\.(?:lo|wide|(hi))\.INTEGER", "integer", (4,)),
    Rule(r"(add|sub)c?(?:\.cc)?\.INTEGER", "carrying", (3,)),
    Rule(r"(mad)c?\.(lo|hi)(?:\.cc)?\.u(?:32|64)", "carrying", (4,)),
    Rule(r"(min|max)\.(relu)\.s32", "integer", (3,)),
    Rule(r"(shf)\.([lr])\.(wrap|clamp)\.b32", "integer", (4,)),
    Rule(r"(bfe|prmt)\.INTEGER", "integer", (4,)),
    Rule(r"(bfi)\.INTEGER", "integer", (5,)),
    Rule(r"(selp)\.ANY", "integer", (4,)),
    Rule(r"(setp)\.COMPARISON\.INTEGER", "integer", (3,)),
    Rule(r"(cvt)\.INTEGER\.INTEGER", "integer", (2,)),
    Rule(r"mov\.ANY|cvta(?:\.to)?\.(?:global|param|local)\.u64", "integer_mov", (2,)),
    # Floats.
    Rule(r"(add|sub|mul)ROUND FLUSH SATURATE\.FLOAT", "float", (3,)),
    Rule(r"(fma)ROUND FLUSH SATURATE\.FLOAT", "float", (4,)),
    Rule(r"(div)(?:ROUND|\.(full|approx))FLUSH\.FLOAT", "float", (3,)),
    Rule(r"(rcp|sqrt|abs|neg)ROUND FLUSH\.FLOAT", "float", (2,)),
    Rule(r"(rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh)\.(approx)FLUSH\.f32", "float", (2,)),
    Rule(r"rcp\.approx\.ftz\.f64", "float_rcp_guess", (2,)),
    Rule(r"rsqrt\.approx\.ftz\.f64", "float_rsqrt_guess", (2,)),
    Rule(r"(min|max|copysign)FLUSH(?:\.(NaN))?\.FLOAT", "float", (3,)),
    Rule(r"(setp)\.COMPARISON FLUSH\.FLOAT", "float", (3,)),
    Rule(r"cvt\.r[nzmp]i FLUSH\.(?:f32\.f32|f64\.f64)", "float_round", (2,)),
    Rule(r"cvt\.r[nzmp]i FLUSH\.INTEGER\.FLOAT", "float_to_integer", (2,)),
    Rule(r"cvt ROUND\.FLOAT\.INTEGER", "integer_to_float", (2,)),
    Rule(r"cvt(?:\.rn)?FLUSH SATURATE\.FLOAT\.FLOAT|cvt ROUND\.f32\.f64", "float_to_float", (2,)),
    Rule(r"cvt\.rn\.b?f16x2\.f32", "floats_to_pair", (3,)),
    Rule(r"cvt\.rna\.tf32\.f32", "float_to_tf32", (2,)),
    # Memory.
    Rule(r"ld(?:\.(?:global|SHARED|local|param|const))?HINTS VECTOR\.ANY", "load_vector", (2,)),
    Rule(r"st(?:\.(?:global|SHARED|local))?HINTS VECTOR\.ANY", "store_vector", (2,)),
    Rule(r"(?:atom|red)SCOPE\.(add|or|min|max)\.INTEGER", "atomic", (2, 3)),
    Rule(
        r"ldmatrix\.sync\.aligned\.m8n8\.x\d(?:\.trans)?\.SHARED\.b16", "load_matrices", (2,), True
    ),
    Rule(
        r"stmatrix\.sync\.aligned\.m8n8\.x\d(?:\.trans)?\.SHARED\.b16", "store_matrices", (2,), True
    ),
    Rule(r"cp\.async\.c[ag]\.SHARED\.global HINTS", "copy_async", (3, 4)),
    Rule(r"cp\.async\.commit_group", "commit_copies", (0,)),
    Rule(r"cp\.async\.wait_group", "wait_for_copies", (1,)),
    Rule(r"cp\.async\.bulk\.tensor\.\dd\.SHARED\.global\.mbarrier[:\w]*", "copy_tensor", (3,)),
    Rule(r"mbarrier\.init\.SHARED\.b64", "mbarrier_init", (2,)),
    Rule(r"mbarrier\.inval\.SHARED\.b64", "no_effect", (1,)),
    Rule(r"mbarrier\.arrive\.expect_tx\.SHARED\.b64", "mbarrier_expect", (3,)),
    Rule(r"mbarrier\.try_wait\.parity\.SHARED\.b64", "mbarrier_try_wait", (3,)),
    # Whole warps.
    Rule(r"shfl\.sync\.(idx|bfly|up|down)\.b32", "shuffle", (5,), True),
    Rule(r"redux\.sync\.(add|and|or|xor|min|max)\.[bsu]32", "reduce", (3,), True),
    Rule(r"elect\.sync", "elect", (3,), True),
    Rule(
        r"mma\.sync\.aligned\.SHAPE\.row\.col\.(?:f32(?:\.(?:b?f16|tf32)){2}\.f32|f64(?:\.f64){3})",
        "warp_product",
        (4,),
        True,
    ),
    Rule(
        r"wgmma\.mma_async\.sync\.aligned\.SHAPE\.f32(?:\.(?:b?f16|tf32)){2}",
        "warpgroup_product",
        (6, 7, 8),
        True,
    ),
    Rule(r"wgmma\.fence\.sync\.aligned", "no_effect", (0,), True),
    Rule(r"wgmma\.commit_group\.sync\.aligned", "commit_products", (0,), True),
    Rule(r"wgmma\.wait_group\.sync\.aligned", "wait_for_products", (1,), True),
)


class Type(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_char), ("bits", ctypes.c_uint8))


class Form(ctypes.Structure):
    """An opcode with its modifiers decoded. `machine.h` describes the fields."""

    _fields_ = (
        ("execute", ctypes.c_void_p),
        *((name, Type) for name in ("type", "source_type")),
        *((name, ctypes.c_char) for name in ("space", "rounding")),
        ("outcomes", ctypes.c_uint8),
        *((name, ctypes.c_bool) for name in FLAGS),
        *((name, ctypes.c_uint16) for name in ("rows", "columns", "depth")),
        ("starts", ctypes.c_uint8 * (MOST_OPERANDS + 1)),
    )


def _rule_for(opcode: str, lengths: tuple[int, ...]) -> tuple[Rule, str]:
    """The rule that covers an opcode, and the name of its handler."""
    for rule in RULES:
        pattern = re.sub("|".join(WORDS), lambda word: WORDS[word[0]], rule.pattern)
        found = re.fullmatch(pattern, opcode, re.VERBOSE)
        if found and len(lengths) in rule.operand_counts:
            if rule.handler == "integer_mov" and max(lengths) > 1:
                return rule, "move_parts"
            return rule, "_".join(filter(None, (rule.handler, *found.groups())))
    raise UnknownInstruction(f"unknown instruction: {opcode}, with {len(lengths)} operands")


def _type(modifier: str) -> Type | None:
    if modifier == "pred":
        return Type(b"p", 1)
    if found := re.fullmatch(r"(bf|tf|[bsuf])(\d+)(?:x2)?", modifier):
        return Type(found[1].replace("bf", "B")[0].encode(), int(found[2]))
    return None


@functools.cache
def decode(opcode: str, lengths: tuple[int, ...]) -> Form:
    """Decode an opcode, given the number of registers in each of its operands."""
    rule, handler = _rule_for(opcode, lengths)
    name, *modifiers = opcode.split(".")
    starts = itertools.accumulate((0, *lengths, *[0] * (MOST_OPERANDS - len(lengths))))
    form = Form(
        execute=ctypes.cast(load_library()[handler], ctypes.c_void_p),
        space=b"g",
        rounding=b"n",
        flushes="ftz" in modifiers,
        saturates="sat" in modifiers,
        transposes="trans" in modifiers,
        takes_carry=name in ("addc", "subc", "madc"),
        gives_carry="cc" in modifiers,
        is_collective=rule.is_collective,
        starts=(*starts,),
    )
    if types := [own for own in map(_type, modifiers) if own is not None]:
        form.type, form.source_type = types[0], types[min(1, len(types) - 1)]
    for modifier in modifiers:
        if found := re.fullmatch(r"(global|shared|local|const|param)(::\w+)?", modifier):
            form.space = found[1].replace("param", "const")[0].encode()
        elif found := re.fullmatch(r"r([nzmp])i?", modifier):
            form.rounding = found[1].encode()
        elif found := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            form.rows, form.columns, form.depth = map(int, found.groups())
        elif modifier in OUTCOMES:
            form.outcomes = OUTCOMES[modifier]
    return form
