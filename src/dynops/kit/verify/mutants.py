"""Small bugs, planted in an author's kernel one at a time, to see which ones the cases catch.

A mutant is compiled from a changed syntax tree. The author's files are never touched.
"""

import ast
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Literal, NamedTuple

from dynops.compiler.places import SourceLine
from dynops.compiler.source import definition
from dynops.compiler.tiles.arguments import Signature
from dynops.compiler.tiles.flow import Variable, counter
from dynops.compiler.tiles.kernel import Compiled
from dynops.compiler.tiles.operands import Number
from dynops.compiler.tiles.tracing import TileTracer
from dynops.compiler.tracer import Event
from dynops.core.device import Device
from dynops.core.errors import CompileError, KernelError
from dynops.core.operator import Case, OpDef
from dynops.core.target import host_target
from dynops.kit.verify.calls import random_inputs, run_over
from dynops.kit.verify.coverage import Coverage
from dynops.kit.verify.guards import POISON
from dynops.kit.verify.retracing import retraced, traced
from dynops.kit.verify.verifier import Verifier

# Caught by a case; changed a result within its tolerance; changed none; or does not compile.
Fate = Literal["caught", "tolerated", "unseen", "invalid"]

MOST_TURNS = 1 << 23  # of one loop. A mutant that passes it is taken to loop for ever
OTHER_OPERATORS: dict[type, list[type]] = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
}
_OPPOSITES = {"min": "max", "minimum": "maximum", "argmin": "argmax", "sin": "cos"}
OTHER_FUNCTIONS = _OPPOSITES | {b: a for a, b in _OPPOSITES.items()}


class Mutant(NamedTuple):
    """One node of a function's syntax tree, and what replaces it."""

    function: FunctionType
    place: SourceLine  # of the statement
    old: ast.AST
    new: ast.AST

    def __str__(self) -> str:
        old, new = ast.unparse(self.old), ast.unparse(self.new)
        return f"{old}  ->  {new}" if new != "pass" else f"{old}  is left out"


def _changed(node: ast.AST, **fields: object) -> ast.AST:
    other = copy.copy(node)
    vars(other).update(fields)
    return other


def _off_by_one(node: ast.expr, operator: type[ast.operator]) -> ast.expr:
    return ast.BinOp(node, operator(), ast.Constant(1))


def _replacements(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that a slip of the pen could have put in this one's place."""
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.AugAssign):
        yield from (_changed(node, op=op()) for op in OTHER_OPERATORS.get(type(node.op), ()))
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            yield node.left
            yield from [node.right] * isinstance(node.op, ast.Add | ast.Mult)
        case ast.UnaryOp():
            yield node.operand
        case ast.Compare(ops=[own]):
            yield from (_changed(node, ops=[op()]) for op in OTHER_OPERATORS.get(type(own), ()))
        case ast.Constant(value=bool(flag)):
            yield ast.Constant(not flag)
        case ast.Constant(value=int(number) | float(number)):
            yield ast.Constant(number + 1)
        case ast.Subscript(slice=ast.Name() | ast.BinOp() as index):
            yield _changed(node, slice=_off_by_one(index, ast.Add))
        case ast.Slice(lower=lower, upper=upper):
            if lower:
                yield _changed(node, lower=_off_by_one(lower, ast.Add))
            if upper:
                yield _changed(node, upper=_off_by_one(upper, ast.Sub))
        case ast.Call(func=ast.Name(id="abs"), args=[argument]):
            yield argument
        case ast.Call(func=ast.Name(id="range"), args=[start, stop, *rest]):
            yield _changed(node, args=[start, _off_by_one(stop, ast.Sub), *rest])
        case ast.Call(func=ast.Name(id="range") | ast.Attribute(attr="spans"), args=[stop, *rest]):
            yield _changed(node, args=[_off_by_one(stop, ast.Sub), *rest])
        case ast.Call(func=ast.Name(id=name)) if name in OTHER_FUNCTIONS:
            yield _changed(node, func=_changed(node.func, id=OTHER_FUNCTIONS[name]))
        case ast.Call(func=ast.Attribute(attr=name)) if name in OTHER_FUNCTIONS:
            yield _changed(node, func=_changed(node.func, attr=OTHER_FUNCTIONS[name]))
        case ast.AugAssign():
            yield from (ast.Pass(), ast.Assign([node.target], node.value, lineno=node.lineno))
        case ast.Expr(value=ast.Call()) | ast.Assign() | ast.Break() | ast.Continue():
            yield ast.Pass()


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A statement and its expressions, without the statements inside it."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _own_nodes(child)


def mutants_of(functions: Iterable[FunctionType], lines: set[SourceLine]) -> list[Mutant]:
    """Every mutant of those lines of some functions, in the order of the source."""
    found = {
        (place, id(old), number): Mutant(function, place, old, new)
        for function in functions
        for statement in ast.walk(definition(function))
        if isinstance(statement, ast.stmt) and not isinstance(statement, ast.Assert)
        if (place := SourceLine(function.__code__.co_filename, statement.lineno)) in lines
        for old in _own_nodes(statement)
        for number, new in enumerate(_replacements(old))
    }
    return sorted(found.values(), key=lambda mutant: mutant.place)


def _replaced(tree: object, mutant: Mutant) -> object:
    """Copy a syntax tree, with the mutant's node in it. Parts that lack it are shared."""
    if tree is mutant.old:
        return ast.fix_missing_locations(ast.copy_location(copy.deepcopy(mutant.new), mutant.old))
    if isinstance(tree, list):
        return [_replaced(item, mutant) for item in tree]
    if not (isinstance(tree, ast.AST) and any(node is mutant.old for node in ast.walk(tree))):
        return tree
    return _changed(tree, **{name: _replaced(x, mutant) for name, x in ast.iter_fields(tree)})


class _Mutating(TileTracer):
    """Traces a kernel with a mutant in it, and with a limit on the turns of each loop."""

    def __init__(self, kernel: Callable[..., object], mutant: Mutant) -> None:
        super().__init__(kernel, host_target())
        self._mutant, self._turns = mutant, dict[SourceLine, Variable]()

    def syntax_of(self, function: FunctionType) -> ast.FunctionDef:
        tree = _replaced(super().syntax_of(function), self._mutant)
        assert isinstance(tree, ast.FunctionDef)
        return tree

    def mark(self, event: Event, place: SourceLine) -> None:
        if event == "loop":
            self._turns[place] = counter(0)
        elif event == "turn":
            self._turns[place].set(turns := self._turns[place].get() + 1)
            self.require(Number(turns) < MOST_TURNS, "this loop does not end.")


def _with_mutant(operator: OpDef, mutant: Mutant) -> OpDef:
    """A copy of an operator whose kernels have this bug."""

    @functools.cache
    def compiled(function: FunctionType, signature: Signature, host: Device) -> Compiled:
        return traced(_Mutating(function, mutant), signature, host)()

    return retraced(operator, compiled, None)


class Hunt:
    """Tries mutants on the cases that the real kernel has passed."""

    def __init__(self, verifier: Verifier, coverage: Coverage, cases: Sequence[Case]) -> None:
        self._verifier, self._cases = verifier, cases
        self._lines = [{site.place for site in coverage.sites_of(case)} for case in cases]
        self._digests = dict[int, int]()  # of the real kernel's results, by the case's number

    def _digest(self, operator: OpDef, case: Case) -> int:
        """A hash of the bits of a case's results."""
        inputs = random_inputs(operator, case, self._verifier.seed)
        results = run_over(operator, case, inputs, 1, old_workspace=POISON, old_outputs=POISON)
        return hash(tuple(result.tobytes() for result in results))

    def fate_of(self, mutant: Mutant) -> Fate:
        """Run a mutant until a case fails. Only a case whose bits have changed is judged."""
        fate: Fate = "unseen"
        real = self._verifier.operator
        verifier = replace(self._verifier, operator=_with_mutant(real, mutant))
        for number, case in enumerate(self._cases):
            if mutant.place not in self._lines[number]:
                continue
            if number not in self._digests:
                self._digests[number] = self._digest(real, case)
            try:
                if self._digest(verifier.operator, case) == self._digests[number]:
                    continue
            except CompileError:
                return "invalid"
            except KernelError:
                return "caught"
            if verifier.check(case, is_brief=True):
                return "caught"
            fate = "tolerated"
        return fate
