"""What a script's text says about its clocks: a guess before it has run, and remarks on those that a run has read."""

import ast
import itertools
from collections.abc import Iterator, Sequence

from runner.errors import InputError, listing
from runner.model.matrix import Matrix
from runner.worker.programs.reading.clocks import USUAL_CLOCKS
from runner.worker.programs.reading.outline import Outline
from runner.worker.programs.reading.source import Source, last_name, own_nodes

_Pairs = Sequence[tuple[int, int]]


def timed_lines(matrix: Matrix) -> list[tuple[str, str]]:
    """Where its text shows a timing, and of what. Only running it shows them all, and how many rows each gives."""
    found = []
    for source in _sources(matrix):
        outline = outline_of(source, _likely_pairs(source))
        own = [(region.lines.start, region.code) for region in outline.regions]
        own += [(node.lineno, source.text_of(node)) for node in (*outline.timer_calls(), *outline.expressions)]
        found += [(f"{source.name}:{line}", code) for line, code in sorted(own)]
    return found


def remarks_on_clocks(matrix: Matrix) -> tuple[dict[str, str], list[str]]:
    """From each line whose clock gives no row to the reason, and notes on the others."""
    assert matrix.program
    lost, unsynchronized = {}, []
    sources, spans = list(_sources(matrix)), matrix.program.spans or ()
    for source in sources:
        outline = outline_of(source, [(start, stop) for name, start, stop in spans if name == source.name])
        lost.update({f"{source.name}:{line}": why for line, why in sorted(outline.lost.items())})
        unsynchronized += [f"{source.name}:{line}" for line in outline.unsynchronized_lines()]
    is_for_a_gpu = matrix.program.device == "cuda" or any("cuda" in line for own in sources for line in own.lines)
    note = (
        f"The script stops a clock without synchronising the GPU ({listing(unsynchronized)}), "
        "so on a GPU its own times are too short. The runner does synchronise."
    )
    return lost, [note] * bool(is_for_a_gpu and unsynchronized)


def outline_of(source: Source, pairs: _Pairs) -> Outline:
    try:
        return Outline(source, pairs)
    except RecursionError:
        raise InputError(f"{source.name} has an expression that is nested too deeply.", "Split it up.") from None


def _sources(matrix: Matrix) -> Iterator[Source]:
    """Of a project's many files, those that can have a timing."""
    program = matrix.program
    assert program
    with_spans = {*program.entries, *(name for name, *_ in program.spans or ())}
    for name in program.modules:
        if name in with_spans or any(
            word.encode() in matrix.files[name] for word in ("timeit", "import time", "time ")
        ):
            yield Source(name, matrix.files[name])


def _likely_pairs(source: Source) -> _Pairs:
    """Each usual clock with the next one in its function, unless it is itself the end of a subtraction."""
    calls = [(at, node) for at, node in enumerate(source.sites) if isinstance(node, ast.Call)]
    readings = [(at, call) for at, call in calls if last_name(call) in (*USUAL_CLOCKS, "record") and not call.args]
    pairs = []
    for (first, start), (last, stop) in itertools.pairwise(readings):
        subtracts = any(isinstance(node, ast.Sub) for node in own_nodes(source.statement_of(start)))
        if source.scope_of(start) is source.scope_of(stop) and not subtracts:
            pairs.append((first, last))
    return pairs
