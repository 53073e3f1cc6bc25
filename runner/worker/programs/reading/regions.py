"""From the statements between two readings of a clock to the one call that they repeat."""

from __future__ import annotations

import ast
import dataclasses
import re
from typing import Iterable

from .clocks import SYNCHRONIZING, USUAL_CLOCKS
from .scope import Scope, counts
from .source import FUNCTIONS, blocks_of, last_name, loaded, own_nodes, read_by, statements_in, stored
from .spans import Span

LOOPS = (ast.For, ast.While)
_IMPORTS = (ast.Import, ast.ImportFrom)
_FETCHING = re.compile(r"item|cpu|tolist|numpy")


@dataclasses.dataclass
class Region:
    scope: Scope
    span: Span
    statements: list[ast.stmt]
    # The loops inside the span that only repeat the statements.
    repeats: list[ast.For | ast.comprehension]
    # The untimed work that the script does from one of these calls to the next.
    between: str = ""
    # How many of the loops around it repeat it, and go on for the sake of a clock inside them.
    loops_around: int = 0
    # Other regions lie inside it.
    encloses: bool = False
    # It takes items from something that may have no more than the script asks for.
    uses_up: bool = False

    @property
    def lines(self) -> range:
        return range(self.statements[0].lineno, (self.statements[-1].end_lineno or 0) + 1)

    @property
    def code(self) -> str:
        is_whole = self.encloses and not self.loops_around  # its clocks may lie at any depth
        kept = (s for s in self.statements if is_whole or self.scope.is_work(s) or self._feeds_work(s))
        return "\n".join(map(self._code_of, kept))

    @property
    def has_results(self) -> bool:
        """Whether the script may need it to have run."""
        inner = list(statements_in(self.statements))
        nodes = [node for statement in inner for node in own_nodes(statement)]
        outside = set(ast.walk(self.scope.node)) - set(nodes)
        is_kept = any(isinstance(n, (ast.Attribute, ast.Subscript)) and isinstance(n.ctx, ast.Store) for n in nodes)
        is_shared = any(isinstance(s, (ast.Global, ast.Nonlocal)) for s in self.scope.statements) and stored(nodes)
        binding = (ast.Return, ast.Import, ast.ImportFrom, ast.ClassDef, *FUNCTIONS)
        is_binding = any(isinstance(statement, binding) or _appended(statement) for statement in inner)
        return bool(is_kept or is_shared or is_binding or stored(nodes) & loaded(outside))

    @property
    def imports(self) -> set[str]:
        inner = list(statements_in(self.statements))
        names = [alias.name for s in inner if isinstance(s, ast.Import) for alias in s.names]
        return {*names, *(s.module or "" for s in inner if isinstance(s, ast.ImportFrom))}

    @property
    def is_repeatable(self) -> bool:
        """It must run by itself, outside its function and its loop."""
        try:
            compile(self.code, "<region>", "exec", dont_inherit=True)
        except SyntaxError:
            return False
        return True

    @property
    def imports_before_torch(self) -> str | None:
        """Where it is the first to import torch or numpy, which a worker has behind it: the imports above it."""
        source = self.scope.source
        above = [s for s in source.tree.body if isinstance(s, _IMPORTS) and s.lineno < self.lines.start]
        text = "\n".join(map(source.text_of, above))
        wanted = {name.partition(".")[0] for name in self.imports} & {"torch", "numpy"}
        return text if wanted and "torch" not in text else None

    @property
    def waits_for_the_gpu(self) -> bool:
        """A helper that reads the clock is taken to wait."""
        stop = self.span.stop
        late = [s for s in self.scope.statements if self.statements[-1].lineno <= s.lineno <= (stop.end_lineno or 0)]
        called = {last_name(n) for s in (*late, stop) for n in own_nodes(s) if isinstance(n, (ast.Call, ast.Name))}
        readings = filter(self.scope.clocks.is_reading, (stop, *own_nodes(stop)))
        is_by_a_helper = any(last_name(node) not in USUAL_CLOCKS for node in readings)
        return is_by_a_helper or any(SYNCHRONIZING.search(name) or _FETCHING.fullmatch(name) for name in called)

    def _feeds_work(self, statement: ast.stmt) -> bool:
        return _feeds(self.scope, statement, self.statements)

    def _code_of(self, statement: ast.stmt) -> str:
        """Without what only keeps the result, which would pile up."""
        value = _appended(statement) or (statement.value if isinstance(statement, ast.Return) else None)
        if self.repeats and isinstance(self.repeats[-1], ast.comprehension):
            value = getattr(self.scope.source.parents[self.repeats[-1]], "elt", None)
        text = self.scope.source.text_of(value or statement)
        return f"({text})" if value and "\n" in text else text


def regions_of(scope: Scope, span: Span) -> list[Region]:
    return _narrowed(Region(scope, span, span.parts[0], [])) if len(span.parts) == 1 else []


def _narrowed(region: Region) -> list[Region]:
    scope, statements = region.scope, region.statements
    kept = [at for at, s in enumerate(statements) if scope.is_work(s) or _feeds(scope, s, statements)]
    if len(kept) == 2 and isinstance(statements[kept[0]], LOOPS) and _only_fetches(statements[kept[1]]):
        kept.pop()
    if not kept:
        return []
    whole = dataclasses.replace(region, statements=statements[kept[0] : kept[-1] + 1])
    if len(work := [statement for statement in whole.statements if scope.is_work(statement)]) > 1:
        return [whole]
    (sole,), repeats = work, region.repeats
    if isinstance(sole, ast.For) and takes_items(ast.walk(sole)):
        return [dataclasses.replace(whole, uses_up=True)]
    if isinstance(sole, ast.For) and only_repeats(scope, sole):
        return _narrowed(dataclasses.replace(region, statements=sole.body, repeats=[*repeats, sole]))
    if isinstance(sole, ast.Try) or (isinstance(sole, ast.While) and only_repeats(scope, sole)):
        return _narrowed(dataclasses.replace(region, statements=sole.body))
    if isinstance(sole, (ast.With, ast.If)):
        inner = [
            found for block in blocks_of(sole) for found in _narrowed(dataclasses.replace(region, statements=block))
        ]
        return inner if any(found.uses_up or len(found.repeats) > len(repeats) for found in inner) else [whole]
    if isinstance(value := getattr(sole, "value", None), ast.ListComp) and len(value.generators) == 1:
        loop = value.generators[0]
        if counts(loop.iter) and not loop.ifs and not stored(ast.walk(loop.target)) & loaded(ast.walk(value.elt)):
            return [dataclasses.replace(region, statements=[sole], repeats=[*repeats, loop])]
    return [whole]


def takes_items(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Call) and last_name(node) in ("next", "pop", "popleft") for node in nodes)


def changing_names(scope: Scope, loop: ast.For | ast.While) -> set[str]:
    """What the loop's header and its bookkeeping give new values."""
    books = [s for s in statements_in(loop.body) if not scope.is_work(s) and not blocks_of(s)]
    counters = {name for s in books for name in stored(own_nodes(s)) & read_by(s)}
    return scope.derived_from(stored(own_nodes(loop)) | counters, loop.body)


def used_by_work(scope: Scope, block: list[ast.stmt]) -> set[str]:
    """A name that only says how often something is repeated is not among them."""
    work = [
        s for s in scope.work_in(block) if not (isinstance(s, ast.For) and counts(s.iter) and only_repeats(scope, s))
    ]
    return {name for statement in work for name in scope.worked_on(statement)}


def only_repeats(scope: Scope, loop: ast.For | ast.While) -> bool:
    if isinstance(loop, ast.For):
        is_counted = counts(loop.iter)
    else:
        by_work = {name for statement in scope.work_in(loop.body) for name in stored(own_nodes(statement))}
        is_counted = not read_by(loop) & by_work and not any(
            isinstance(node, ast.Call) and not scope.clocks.is_idle(node) and last_name(node) != "sum"
            for node in own_nodes(loop)
        )
    return is_counted and not loop.orelse and not changing_names(scope, loop) & used_by_work(scope, loop.body)


def _feeds(scope: Scope, statement: ast.stmt, block: list[ast.stmt]) -> bool:
    """Bookkeeping that the work depends on, such as a counter that it reads."""
    assigned = stored(own_nodes(statement))
    return bool(
        not scope.is_about_time(statement) and not blocks_of(statement) and assigned & used_by_work(scope, block)
    )


def _only_fetches(statement: ast.stmt) -> bool:
    calls = [last_name(node) for node in own_nodes(statement) if isinstance(node, ast.Call)]
    return bool(calls) and not blocks_of(statement) and all(map(_FETCHING.fullmatch, calls))


def _appended(statement: ast.stmt) -> ast.expr | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return call.args[0] if isinstance(call, ast.Call) and last_name(call) == "append" and len(call.args) == 1 else None
