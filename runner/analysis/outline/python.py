"""The definitions of a Python file. A member of a class goes by `.name`, which sets it apart from a variable."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from runner.analysis.outline.definition import Definition
from runner.errors import listing

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(code: str) -> ast.Module | None:
    """None if this Python cannot read it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(code)
        except (SyntaxError, ValueError, RecursionError):
            return None


def definitions(path: str, code: str) -> list[Definition]:
    module = parse(code)
    if module is None:
        return []
    found = list(_definitions(module.body, "", exports_its_imports=path.endswith("__init__.py")))
    called = _called_on_load(module)
    return [replace(own, runs_on_load=True) if own.kind == "function" and own.names & called else own for own in found]


def _definitions(statements: Iterable[ast.AST], prefix: str, exports_its_imports: bool) -> Iterator[Definition]:
    """An `if` or a class comes before what it holds."""
    for node in statements:
        if isinstance(node, _Function):
            yield _function(node, prefix)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imported = [(alias.asname or alias.name).partition(".")[0] for alias in node.names]
            label = listing(imported, 3)
            yield Definition("value", _lines(node), label, frozenset(imported), is_private=not exports_its_imports)
        elif isinstance(node, ast.ClassDef):
            header = [*node.decorator_list, *node.bases, *node.keywords]
            yield Definition("value", _lines(node), node.name, frozenset([prefix + node.name]), _uses(header))
            yield from _definitions(node.body, ".", exports_its_imports)
        elif isinstance(node, ast.stmt | ast.excepthandler):
            children = list(ast.iter_child_nodes(node))
            expressions = [child for child in children if not isinstance(child, ast.stmt | ast.excepthandler)]
            inner = list(_definitions(children, prefix, exports_its_imports))
            targets = list(dict.fromkeys(_targets(node)))
            # A condition decides about all that is defined under it.
            names = {name if name.startswith(".") else prefix + name for name in targets}.union(
                *(own.names for own in inner)
            )
            label = ", ".join(name.lstrip(".") for name in targets) or next((own.label for own in inner), "")
            yield Definition("value", _lines(node), label, frozenset(names), _uses(expressions, prefix))
            yield from inner


def _function(node: _Function, prefix: str) -> Definition:
    lines = _lines(node)
    inside = [child for statement in node.body for child in ast.walk(statement)]
    variables = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
    variables |= {child.id for child in inside if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)}
    variables -= {name for child in inside if isinstance(child, ast.Global) for name in child.names}
    uses = _uses([*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)], prefix)
    for name, own in _uses(node.body).items():
        if name not in variables:
            uses[name] |= own
    body = range(_lines(node.body[0]).start, lines.stop)
    names = frozenset([prefix + node.name])
    return Definition("function", lines, node.name, names, uses, body, decorators=range(lines.start, node.lineno))


def _lines(node: ast.stmt | ast.excepthandler) -> range:
    decorators = getattr(node, "decorator_list", ())
    first = min(own.lineno for own in (node, *decorators))
    return range(first, (node.end_lineno or node.lineno) + 1)


def _targets(node: ast.AST) -> Iterator[str]:
    """The variables that a statement sets or may alter, such as the `table` of `table[key] = 1` or `table.add(1)`."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            yield from _targets(target)
    elif isinstance(node, ast.AnnAssign | ast.AugAssign):
        yield from _targets(node.target)
    elif isinstance(node, ast.Tuple | ast.List):
        for element in node.elts:
            yield from _targets(element)
    elif isinstance(node, ast.Expr | ast.Subscript | ast.Starred):
        yield from _targets(node.value)
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        yield f".{node.attr}"
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from _targets(node.func.value)


def _uses(nodes: Iterable[ast.AST], prefix: str = "") -> defaultdict[str, set[int]]:
    """In the body of a class, a bare name can be one of its members."""
    found = defaultdict[str, set[int]](set)
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found[node.id].add(node.lineno)
            found[prefix + node.id].add(node.lineno)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            found[f".{node.attr}"].add(node.end_lineno or node.lineno)
    return found


def _called_on_load(node: ast.AST) -> set[str]:
    """The functions that are called or used as decorators outside any function."""
    callees = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
    found = {callee.id for callee in callees if isinstance(callee, ast.Name)}
    if isinstance(node, _Function):
        children: Iterable[ast.AST] = [*node.decorator_list, node.args]
    elif isinstance(node, ast.Lambda) or (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        children = []
    else:
        children = ast.iter_child_nodes(node)
    return found.union(*map(_called_on_load, children))
