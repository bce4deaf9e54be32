"""Parsing a PTX module into one list of statements, with calls inlined and every name unique."""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

FUNCTION = re.compile(
    r"\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"\((?P<parameters>[^)]*)\)[^{;]*\{"
)
TABLE = re.compile(r"^\.(?:global|const) (?P<variable>[^=;]*)= \{(?P<values>[^}]*)\}", re.MULTILINE)
VARIABLE = re.compile(r"\.[bsuf](?P<bits>\d+)\b.*?(?P<name>[\w$]+)(?:\[(?P<count>\d+)\])?\s*$")
SOURCE_LINE = re.compile(r"^\s*\.loc\s.*?(?://\s*(\S+?:\d+).*)?$", re.MULTILINE)
TOKEN = re.compile(r"[{}]|[\w$]+:(?!:)|[^\s;][^;]*;")
INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?([^\s;]+)\s*(.*);", re.DOTALL)
OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,|\s]+")
WORD = re.compile(r"[^\s\[\]{},+]+")
CALL = re.compile(r"(?:\((?P<results>[^)]*)\),)?\s*(?P<name>[\w$]+),\s*\((?P<arguments>[^)]*)\)")


class UnknownInstruction(Exception):
    """The PTX holds something that the emulator cannot run."""


class Variable(NamedTuple):
    """A parameter, a table, or an array in a thread's local memory."""

    name: str
    size: int
    values: bytes = b""


class Statement(NamedTuple):
    """An instruction. Each operand is a list of names: an address has a base and an offset."""

    opcode: str
    operands: list[list[str]]
    guard: str | None = None
    is_negated: bool = False
    text: str = ""  # for messages, with the line of Python that it comes from


@dataclass
class Module:
    """A kernel with all that it calls."""

    architecture: int
    parameters: list[Variable]
    tables: list[Variable]
    local_variables: list[Variable] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    registers: set[str] = field(default_factory=set)


def parse(ptx: str) -> Module:
    """Parse the PTX that Triton makes for one kernel."""
    ptx = SOURCE_LINE.sub(lambda line: f".source {line[1]};", ptx)
    ptx = re.sub(r"//.*", "", ptx)
    functions = {found["name"]: found for found in FUNCTION.finditer(ptx)}
    (entry,) = (function for function in functions.values() if function["kind"] == "entry")
    architecture = int(re.search(r"\.target sm_(\d+)", ptx)[1])
    module = Module(
        architecture, _variables(entry["parameters"]), [*map(_table, TABLE.finditer(ptx))]
    )
    _Inliner(module, functions).add(entry, {}, None)
    return module


def _variables(declarations: str | None) -> list[Variable]:
    found = filter(None, map(VARIABLE.search, (declarations or "").split(",")))
    return [Variable(v["name"], int(v["bits"]) // 8 * int(v["count"] or 1)) for v in found]


def _table(declaration: re.Match[str]) -> Variable:
    """A constant table. Its trailing zeros may be left out."""
    (variable,) = _variables(declaration["variable"])
    size = int(VARIABLE.search(declaration["variable"])["bits"]) // 8
    numbers = (int(value) % 256**size for value in declaration["values"].split(","))
    return variable._replace(values=b"".join(n.to_bytes(size, "little") for n in numbers))


class _Inliner:
    """Adds functions' bodies to a module. A name that a block declares gets that block's number."""

    def __init__(self, module: Module, functions: Mapping[str, re.Match[str]]) -> None:
        self.module, self.functions = module, functions
        self.blocks = itertools.count()
        self.source_line = ""

    def add(self, function: re.Match[str], arguments: Mapping[str, str], end: str | None) -> None:
        """Add a function's body. Unless it is the kernel's, `ret` goes to the label `end`."""
        tokens = (token[0] for token in TOKEN.finditer(function.string, function.end()))
        self._add_block(_nested(tokens), arguments, end)

    def _add_block(self, block: Sequence, outer: Mapping[str, str], end: str | None) -> None:
        suffix = f"#{next(self.blocks)}"
        names = ChainMap({}, outer) if outer else {}
        labels = (token[:-1] for token in block if isinstance(token, str) and token[-1] == ":")
        names.update({label: label + suffix for label in labels})
        for token in block:
            if isinstance(token, list):
                self._add_block(token, names, end)
            elif token[-1] == ":":
                self.module.labels[names[token[:-1]]] = len(self.module.statements)
            elif token[0] == ".":
                names.update(self._declare(token[:-1], suffix))
            else:
                self._add_instruction(token, names, end)

    def _declare(self, directive: str, suffix: str) -> dict[str, str]:
        """Follow a directive, and return the unique name for each name that it declares."""
        kind, _, rest = directive.replace("\t", " ").partition(" ")
        declared: list[str] = []
        if kind == ".source":
            self.source_line = rest
        elif kind == ".reg":
            for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?\s*(?:,|$)", rest):
                declared += [f"{name}{n}" for n in range(int(count))] if count else [name]
            self.module.registers.update(name + suffix for name in declared)
        elif kind in (".local", ".param"):
            (variable,) = _variables(rest)
            self.module.local_variables.append(variable._replace(name=variable.name + suffix))
            declared.append(variable.name)
        elif kind != ".pragma":
            raise UnknownInstruction(f"unknown directive: {directive}")
        return {name: name + suffix for name in declared}

    def _add_instruction(self, text: str, names: Mapping[str, str], end: str | None) -> None:
        negation, guard, opcode, rest = INSTRUCTION.match(text).groups()
        if opcode in ("call", "call.uni") and not guard:
            self._add_call(CALL.match(rest), names)
            return
        operands = []
        for operand in OPERAND.findall(rest):
            words = [names.get(word, word) for word in WORD.findall(operand)]
            operands.append([*words, "0"] if operand[0] == "[" and len(words) == 1 else words)
        if opcode == "ret" and end:
            opcode, operands = "bra", [[end]]
        elif opcode.startswith(("ld.param", "st.param")):
            # What functions pass each other is declared in a block, and kept in local memory.
            base = operands[opcode.startswith("ld")][0]
            if opcode.startswith("st") or ("#" in base and base not in self.module.registers):
                opcode = opcode.replace("param", "local")
        text = f"{' '.join(text.split())[:120]} from {self.source_line}"
        statement = Statement(opcode, operands, guard and names[guard], bool(negation), text)
        self.module.statements.append(statement)

    def _add_call(self, call: re.Match[str], names: Mapping[str, str]) -> None:
        if not (function := self.functions.get(call["name"])):
            raise UnknownInstruction(f"unknown function: {call['name']}")
        formal = _variables(function["results"]) + _variables(function["parameters"])
        actual = WORD.findall(f"{call['results'] or ''},{call['arguments']}")
        arguments = {own.name: names[given] for own, given in zip(formal, actual, strict=True)}
        end = f"end#{next(self.blocks)}"
        self.add(function, arguments, end)
        self.module.labels[end] = len(self.module.statements)


def _nested(tokens: Iterator[str]) -> list:
    """Tokens up to the closing brace, with a list for each inner block."""
    return [_nested(tokens) if token == "{" else token for token in iter(lambda: next(tokens), "}")]
