"""Finding a function's syntax tree, and rewriting its statements to call the tracer's hooks."""

import ast
import copy
import functools
from types import CodeType, FunctionType

from dynops.compiler.places import Misuse
from dynops.compiler.reach import HOOKS
from dynops.compiler.traced import source_of

FRAME = "<frame>"  # the name under which a traced function's scope holds its frame
COMPARISONS = {  # the hook, and whether to negate it
    ast.Eq: ("equal", False),
    ast.NotEq: ("differ", False),
    ast.In: ("among", False),
    ast.NotIn: ("among", True),
    ast.Is: ("same", False),
    ast.IsNot: ("same", True),
}


def _hook(name: str, *arguments: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.expr:
    """The syntax of a call to one of the tracer's methods."""
    method = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    return ast.Call(method, [*arguments], keywords or [])


def _thunk(node: ast.expr) -> ast.expr:
    """Wrap an expression in a lambda, so that the hook decides when it runs."""
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


def _defers_an_assignment(node: ast.AST) -> bool:
    """Whether an expression has a `:=` in a part that only runs on some condition."""
    match node:
        case ast.BoolOp(values=parts) | ast.Compare(ops=[_, _, *_], comparators=parts):
            pass
        case ast.IfExp():
            parts = [node.body, node.orelse]
        case _:
            return False
    return any(isinstance(each, ast.NamedExpr) for part in parts for each in ast.walk(part))


class _AddHooks(ast.NodeTransformer):
    """Replaces what Python cannot overload, such as `and`, `not` and `in`, with calls to hooks.

    With `watches_objects`, each use of a name or an attribute goes through a hook too.
    """

    def __init__(self, watches_objects: bool) -> None:
        self.watches_objects = watches_objects
        self._is_in_function = False  # whether the visit is inside a lambda or a def

    def visit(self, node: ast.AST) -> ast.AST:
        if not node._fields or (type(node) is ast.Name and not self.watches_objects):
            return node
        own = copy.copy(node)  # the tree is shared
        vars(own).update((k, [*v]) for k, v in vars(node).items() if type(v) is list)
        was_in_function = self._is_in_function
        self._is_in_function |= isinstance(node, ast.Lambda | ast.FunctionDef)
        self.generic_visit(own)
        self._is_in_function = was_in_function
        if was_in_function and _defers_an_assignment(node):
            return ast.copy_location(_hook("refuse_assignment"), node)
        return ast.copy_location(self._rewrite(own), node)

    def _link(self, op: ast.cmpop, right: ast.expr) -> ast.expr:
        """One link of a chain of comparisons: the comparison and its right side, as lambdas."""
        compare = self._rewrite(
            ast.Compare(ast.Name("a", ast.Load()), [op], [ast.Name("b", ast.Load())])
        )
        parameters = ast.arguments([], [ast.arg("a"), ast.arg("b")], None, [], [], None, [])
        return ast.Tuple([ast.Lambda(parameters, compare), _thunk(right)], ast.Load())  # type: ignore[arg-type]

    def _rewrite(self, node: ast.AST) -> ast.AST:
        """Replace one node with a call to its hook, if it has one. Its children are done."""
        match node:
            case ast.Attribute(attr="__class__", ctx=ast.Load()) if self.watches_objects:
                return _hook("class_of", node.value)
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()) if self.watches_objects:
                return _hook("using", node)
            case ast.Nonlocal():  # an inner function has the outer one's scope as its globals
                return ast.Global(node.names)
            case ast.NamedExpr() if not self._is_in_function:  # it may end up in a hook's lambda
                frame = ast.Name(FRAME, ast.Load())
                return _hook("assign", frame, ast.Constant(node.target.id), node.value)
            case ast.JoinedStr() | ast.BinOp(op=ast.Mod()) if self.watches_objects:
                return _hook("text", node)
            case ast.FormattedValue(format_spec=ast.Call(args=[specification])):
                node.format_spec = specification  # a format spec must stay an f-string
            case ast.Call():
                return _hook("call", node.func, *node.args, keywords=node.keywords)
            case ast.IfExp():
                return _hook("choose", node.test, _thunk(node.body), _thunk(node.orelse))
            case ast.BoolOp():
                name = "all_of" if isinstance(node.op, ast.And) else "any_of"
                return _hook(name, *map(_thunk, node.values))
            case ast.UnaryOp(op=ast.Not()):
                return _hook("negate", node.operand)
            case ast.Compare(ops=[_, _, *_]):
                return _hook("chain", node.left, *map(self._link, node.ops, node.comparators))
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                name, is_negated = COMPARISONS[type(op)]
                result = _hook(name, node.left, right)
                return _hook("negate", result) if is_negated else result
        return node


@functools.lru_cache(4096)
def hooked(node: ast.expr | ast.stmt, function: CodeType, watches_objects: bool) -> CodeType:
    """Compile one statement or expression of a function, with the hooks added."""
    own = _AddHooks(watches_objects).visit(node)
    tree = ast.Expression(own) if isinstance(own, ast.expr) else ast.Module([own], [])  # type: ignore[list-item]
    mode = "eval" if isinstance(own, ast.expr) else "exec"
    code = compile(ast.fix_missing_locations(tree), function.co_filename, mode, dont_inherit=True)
    return code.replace(co_name=function.co_name)


def definition(function: FunctionType) -> ast.FunctionDef:
    """The syntax tree of a function."""
    code = function.__code__
    if found := _definitions(source_of(function)).get((code.co_name, code.co_firstlineno)):
        return found
    raise Misuse(
        f"the source of {code.co_name} cannot be found in {code.co_filename}. A kernel is compiled "
        "from its source, so define it with def, in a file or a notebook."
    )


@functools.lru_cache(64)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """Every `def` in a file, by its name and first line."""
    found, pending = {}, list[ast.AST](ast.parse(source).body)
    for node in pending:  # the list grows as the loop runs
        if isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(d.lineno for d in node.decorator_list)])] = node
        for block in ("body", "orelse", "handlers", "finalbody", "cases"):
            pending += getattr(node, block, ())
    return found


@functools.lru_cache(4096)
def assigned_in(node: ast.stmt) -> frozenset[str]:
    """The names that a statement assigns, defines or deletes, at any depth."""
    names, pending = set[str](), list[ast.AST]([node])
    for part in pending:  # the list grows as the loop runs
        if isinstance(part, ast.stmt) and part is not node:
            names |= assigned_in(part)
        elif not isinstance(part, ast.Name):
            pending += ast.iter_child_nodes(part)
        elif not isinstance(part.ctx, ast.Load):
            names.add(part.id)
    return frozenset(names | ({node.name} if isinstance(node, ast.FunctionDef) else set()))
