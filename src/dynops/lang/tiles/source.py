"""An author's function as a syntax tree, with hooks for what Python cannot overload."""

import ast
import functools
import linecache
from types import CodeType
from typing import Any

from dynops.lang.tiles.places import Misuse

HOOKS = "<tracer>"  # no name that an author could use
COMPARISONS = {  # the hook, and whether to negate it
    ast.Eq: ("equal", False),
    ast.NotEq: ("differ", False),
    ast.In: ("among", False),
    ast.NotIn: ("among", True),
    ast.Is: ("same", False),
    ast.IsNot: ("same", True),
}


def _hook(name: str, *arguments: ast.expr, keywords: Any = ()) -> ast.expr:
    method = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    return ast.Call(method, [*arguments], [*keywords])


def _later(node: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


def _link(op: ast.cmpop, right: ast.expr) -> ast.expr:
    """Of a chain of comparisons: the comparison as a function, and its right side for later."""
    sides: list[ast.expr] = [ast.Name(name, ast.Load()) for name in "ab"]
    compare = _AddHooks().visit(ast.fix_missing_locations(ast.Compare(sides[0], [op], sides[1:])))
    parameters = ast.arguments([], [ast.arg("a"), ast.arg("b")], None, [], [], None, [])
    return ast.Tuple([ast.Lambda(parameters, compare), _later(right)], ast.Load())


class _AddHooks(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        return ast.copy_location(self._rewrite(node), node)

    def _rewrite(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Call():
                return _hook("call", node.func, *node.args, keywords=node.keywords)
            case ast.IfExp():
                return _hook("choose", node.test, _later(node.body), _later(node.orelse))
            case ast.BoolOp():
                name = "all_of" if isinstance(node.op, ast.And) else "any_of"
                return _hook(name, *map(_later, node.values))
            case ast.UnaryOp(op=ast.Not()):
                return _hook("negate", node.operand)
            case ast.Compare(ops=[_, _, *_]):
                links = [
                    _link(op, right) for op, right in zip(node.ops, node.comparators, strict=True)
                ]
                return _hook("chain", node.left, *links)
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                name, is_negated = COMPARISONS[type(op)]
                result = _hook(name, node.left, right)
                return _hook("negate", result) if is_negated else result
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                return _hook("using", node)
        return node


@functools.cache
def definition(code: CodeType, file: str) -> ast.FunctionDef:
    """Code objects from different files can be equal, so the file is part of the key."""
    linecache.checkcache(file)
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            if first_line == code.co_firstlineno:
                node.body = [_AddHooks().visit(statement) for statement in node.body]
                return ast.fix_missing_locations(node)
    raise Misuse(
        f"the source of {code.co_name} cannot be found in {file}. A kernel is compiled from its "
        "source, so define it with def, in a file or a notebook."
    )


def assigned_in(node: ast.AST) -> set[str]:
    names = {part.name for part in ast.walk(node) if isinstance(part, ast.FunctionDef)}
    return names | {
        part.id
        for part in ast.walk(node)
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load)
    }


def assigned_out_of_sight(node: ast.AST) -> set[str]:
    """By `:=` within `and`, `or` or a choice, whose parts the hooks have made functions of."""
    functions = (part for part in ast.walk(node) if isinstance(part, ast.Lambda))
    parts = (part for function in functions for part in ast.walk(function))
    return {part.target.id for part in parts if isinstance(part, ast.NamedExpr)}
