"""The definitions of a Python file. A member of a class goes by `Class.name`."""

import ast
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
    classes = _Classes(module)
    written = _definitions(module.body, "", exports_its_imports=path.endswith("__init__.py"))
    found = [replace(own, uses=classes.resolved(own.uses)) for own in written]
    called = _called_on_load(module)
    return [replace(own, runs_on_load=True) if own.kind == "function" and own.names & called else own for own in found]


class _Classes:
    """Whose member an attribute is, where the file leaves no doubt."""

    def __init__(self, module: ast.Module) -> None:
        classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
        # From a class to its bases, and from a variable that is set only once to the class that it is made by.
        self._parents = {own.name: [_dotted(base) for base in own.bases] for own in classes}
        stored = [node for node in ast.walk(module) if isinstance(getattr(node, "ctx", None), ast.Store)]
        times_set = Counter(map(_dotted, stored))
        for node in module.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                maker = _dotted(node.value.func)
                if any(own.name == maker for own in classes):
                    self._parents |= {name: [maker] for name in map(_dotted, targets) if times_set[name] == 1}
        # An instance's own attribute hides that of its class.
        self._hidden = {name.removeprefix("self.") for name in times_set if name.startswith("self.")}

    def resolved(self, uses: Mapping[str, set[int]]) -> dict[str, set[int]]:
        found = defaultdict[str, set[int]](set)
        for name, lines in uses.items():
            owner, _, member = name.rpartition(".")
            if not owner:
                found[name] |= lines
            elif member not in self._hidden:
                for ancestor in self._ancestors(owner):
                    found[f"{ancestor}.{member}"] |= lines
        return found

    def _ancestors(self, name: str) -> list[str]:
        """With itself."""
        found = [name]
        for own in found:
            found += [parent for parent in self._parents.get(own, ()) if parent not in found]
        return found


def _dotted(node: ast.AST) -> str:
    """Empty unless it is a name, or attributes of one."""
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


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
            yield from _definitions(node.body, f"{prefix}{node.name}.", exports_its_imports)
        elif isinstance(node, ast.stmt | ast.excepthandler):
            children = list(ast.iter_child_nodes(node))
            expressions = [child for child in children if not isinstance(child, ast.stmt | ast.excepthandler)]
            inner = list(_definitions(children, prefix, exports_its_imports))
            targets = list(dict.fromkeys(_targets(node)))
            # A condition decides about all that is defined under it.
            names = {prefix + name for name in targets}.union(*(own.names for own in inner))
            label = ", ".join(name.rpartition(".")[2] for name in targets) or next((own.label for own in inner), "")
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
        root, _, attributes = name.partition(".")
        if root not in variables:
            uses[name] |= own
        elif attributes and prefix and root == _receiver(node):
            uses[prefix + attributes] |= own
    body = range(_lines(node.body[0]).start, lines.stop)
    names = frozenset([prefix + node.name])
    return Definition("function", lines, node.name, names, uses, body, decorators=range(lines.start, node.lineno))


def _receiver(method: _Function) -> str:
    """Its `self` or `cls`. Empty if it has none, or if that name also stands for something else in it."""
    arguments = [*method.args.posonlyargs, *method.args.args]
    if not arguments or "staticmethod" in map(_dotted, method.decorator_list):
        return ""
    nodes = list(ast.walk(method))
    bound = [node.arg for node in nodes if isinstance(node, ast.arg)]
    bound += [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return arguments[0].arg if bound.count(arguments[0].arg) == 1 else ""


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
        yield _dotted(node) or f".{node.attr}"
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from _targets(node.func.value)


def _uses(nodes: Iterable[ast.AST], prefix: str = "") -> defaultdict[str, set[int]]:
    """In the body of a class, a bare name can be one of its members."""
    found = defaultdict[str, set[int]](set)
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found[node.id].add(node.lineno)
            found[prefix + node.id].add(node.lineno)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and _dotted(node):
            found[_dotted(node)].add(node.end_lineno or node.lineno)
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
