"""Follows one statement from its setup on: what each checked call gives, and what has changed by then."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import itertools
from typing import Any, Iterable, Iterator

import numpy

from .. import requests
from ..state import seed_own_generators
from ..statement import Statement
from .gradients import passing_gradients
from .held import Held
from .inputs import Rewriter, is_writable
from .leaves import MAX_LEAVES, Leaf, is_array, leaves, short_path
from .sharing import note_sharing
from .uninitialised import is_unwritten
from .variables import Variable, Variables, is_trainable

_MOST_PLAIN_VALUES, _MOST_NAMES = 1000, 100


class Observer:
    def __init__(self, statement: Statement, held: Held) -> None:
        self._statement, self._held, self._rewriter = statement, held, Rewriter()
        self.has_begun = False
        # As the setup has left them: the tensors' descriptions, the plain values, and each name's digest.
        self._first_arrays: dict[str, dict[str, Any]] = {}
        self._first_plain: dict[str, Any] = {}
        self._first_digests: dict[str, str] = {}
        self._look: Variables | None = None
        self._varied: set[str] = set()
        self._own: set[str] | None = None
        # They are kept alive, so that a later output at their addresses really shares them.
        self._outputs: list[Leaf] = []
        self._by_products: list[Leaf] = []
        self._gradients: dict[str, Any] = {}

    def let_go(self) -> None:
        self.take_back()
        self._look, self._outputs, self._by_products = None, [], []
        self._statement.by_products, self._gradients = {}, {}

    def take_back(self) -> None:
        self._rewriter.take_back()
        self._varied.clear()

    def inputs(self, copy_stride: int) -> dict[str, Any]:
        look = self._look = Variables(self._statement)
        kept = [variable for variable in look.arrays.values() if variable.description["pieces"]]
        for variable in kept:
            self._held.add(variable.description["digest"], variable.leaf, copy_stride)
        return {
            "leaves": [variable.description for variable in kept],
            "reachable": [variable.leaf.path for variable in kept if variable.name in look.reachable],
            "has_unwritten": any(is_unwritten(variable.leaf) for variable in kept),
        }

    def write(self, request: requests.WritePiece) -> None:
        assert self._look
        elements = numpy.frombuffer(base64.b64decode(request.data), request.dtype).copy()
        with contextlib.suppress(Exception):  # read-only; the host finds out whether that matters
            self._look.arrays[request.path].leaf.overwrite(request.piece, elements)

    def perturb(self, request: requests.Perturb) -> None:
        assert self._look
        variables = [variable for variable in self._look.arrays.values() if is_writable(variable)]
        if request.to_float64:
            self._rewriter.widen(variables)
        else:
            self._rewriter.jitter(variables, request.steps)

    def begin(self, draw: int) -> None:
        look = self._look = Variables(self._statement)
        if draw:
            seed_own_generators(draw, look.objects())
        self._first_arrays = {path: variable.description for path, variable in look.arrays.items()}
        self._first_plain, self._first_digests, self.has_begun = look.plain, look.digests, True

    def write_other_values(self, role: str, is_seen: bool) -> None:
        look = self._look = self._look or Variables(self._statement)
        has_a_graph = any(getattr(variable.source, "grad_fn", None) for variable in self._of_the_setup(look))
        variables = self._only_read(look, role)
        self._varied.update(variable.leaf.path for variable in variables)
        self._rewriter.write_other_values(variables, is_seen and not has_a_graph)

    def call(self) -> Any:
        """Makes a call of the statement, and keeps the gradients that it does not leave behind."""
        trainable = (own for own in self._of_the_setup(self._look) if own.is_result and is_trainable(own.source))
        parameters = {own.leaf.path: own.source for own in trainable if own.leaf.source is own.source}
        with passing_gradients(parameters) as gradients:
            value = self._statement.call()
        self._gradients = gradients
        return value

    def observe(self, value: Any, copy_stride: int) -> dict[str, Any]:
        before, self._look = self._look, (look := Variables(self._statement))
        self._held.keep_only_copies()
        self._by_products = list(itertools.islice(self._leaves_of_by_products(), MAX_LEAVES // 10))
        changed = [name for name, digest in self._first_digests.items() if look.digests.get(name) != digest]
        if self._statement.has_work_between:
            changed = self._own_changes(look, changed)
        inputs = self._only_read(look, "inputs")
        return {
            **self._output(value, [variable.leaf for variable in self._of_the_setup(before)], copy_stride),
            "changed_inputs": [name[:200] for name in changed[:_MOST_NAMES]],
            "calls": self._statement.calls,
            "has_state": bool(changed or self._by_products),
            "unwatched": [name[:200] for name in dict.fromkeys(look.left_out) if name in look.reachable][:_MOST_NAMES],
            "variable_inputs": _digest_of(variable.description["digest"] for variable in inputs),
            "variable_names": _names_of(inputs),
            "weight_names": _names_of(weights) if (weights := self._only_read(look, "weights")) else "",
        }

    def state(self, copy_stride: int) -> dict[str, Any]:
        """All that can be a result, since the other side may have changed what this one has not."""
        assert self._look
        described = []
        for leaf, description in itertools.islice(self._state(self._look), MAX_LEAVES + _MOST_PLAIN_VALUES):
            self._held.add(description["digest"], leaf, copy_stride)
            is_own = self._own is None or description["path"] in self._own
            described.append(description if is_own else {**description, "is_changed": False})
        return {"leaves": described, "is_whole": not self._look.left_out}

    def _own_changes(self, look: Variables, names: list[str]) -> list[str]:
        """The untimed work between two calls changes things too, so only what the first call has changed counts."""
        if self._own is None:
            arrays = (path for path, variable in look.arrays.items() if self._is_changed(variable))
            plain = (path for path, value in look.plain.items() if _is_new(value, self._first_plain.get(path, self)))
            self._own = {*names, *arrays, *plain}
        return [name for name in names if name in self._own]

    def _state(self, look: Variables) -> Iterator[tuple[Leaf, dict[str, Any]]]:
        for leaf in self._by_products:
            with contextlib.suppress(Exception):  # a later line may have made it invalid
                yield leaf, {**leaf.describe(), "is_optional": True, "is_changed": True, "is_by_product": True}
        for path, variable in (*look.arrays.items(), *look.aliases.items()):
            if variable.is_result and variable.name in self._first_digests:
                is_changed = path in look.arrays and path not in self._varied and self._is_changed(variable)
                is_parameter = variable.leaf.kind == "tensor" and is_trainable(variable.source)
                marks = {"is_changed": is_changed, "is_parameter": is_parameter, "is_optional": "._" in path}
                yield variable.leaf, {**variable.description, "path": path, **{k: v for k, v in marks.items() if v}}
        changes = {path: _is_new(value, self._first_plain.get(path, self)) for path, value in look.plain.items()}
        paths = (path for path in changes if _name_of(path) in self._first_digests and path not in look.arrays)
        for path in sorted(paths, key=lambda path: not changes[path])[:_MOST_PLAIN_VALUES]:
            if short_path(path) not in look.arrays:
                for leaf in leaves(look.plain[path], path):
                    yield leaf, {**leaf.describe(), "is_optional": True, "is_changed": changes[path]}

    def _output(self, value: Any, inputs: list[Leaf], copy_stride: int) -> dict[str, Any]:
        try:
            found = list(itertools.islice([] if value is None else leaves(value, "output"), MAX_LEAVES + 1))
            found += _gradients_of(found)
            if len(found) > MAX_LEAVES:
                return {"leaves": [], "unreadable": f"it has over {MAX_LEAVES:,} parts"}
            note_sharing(found, inputs, self._outputs)
            self._outputs, described = found, [leaf.describe() for leaf in found]
        except Exception as error:
            return {"leaves": [], "unreadable": f"{type(error).__name__}: {error}"[:300]}
        for leaf, description in zip(found, described):
            self._held.add(description["digest"], leaf, copy_stride)
        return {"leaves": described}

    def _leaves_of_by_products(self) -> Iterator[Leaf]:
        in_the_state = {id(variable.source) for variable in self._of_the_setup(self._look)}
        for name, value in {**self._statement.by_products, **self._gradients}.items():
            is_data = name.isidentifier() or is_array(value) or type(value) is tuple
            if is_data and name not in self._first_digests and id(value) not in in_the_state:
                with contextlib.suppress(Exception):
                    yield from (leaf for leaf in leaves(value, name) if leaf.kind != "opaque")

    def _of_the_setup(self, look: Variables | None) -> list[Variable]:
        """A name that the statement has made is no input."""
        return [own for own in look.arrays.values() if own.name in self._first_digests] if look else []

    def _is_changed(self, variable: Variable) -> bool:
        return self._first_arrays.get(variable.leaf.path) != variable.description

    def _only_read(self, look: Variables, role: str) -> list[Variable]:
        """The inputs or the weights that the statement reads and leaves alone."""
        return [
            variable
            for variable in self._of_the_setup(look)
            if variable.is_result
            and variable.name in look.reachable
            and variable.leaf.shape
            and "._" not in variable.leaf.path
            and is_writable(variable)
            and look.role_of(variable) == role
            and not self._is_changed(variable)
        ]


def _gradients_of(outputs: list[Leaf]) -> list[Leaf]:
    trained = ((leaf.path, leaf.source.grad) for leaf in outputs if is_trainable(leaf.source))
    return [leaf for path, gradient in trained if gradient is not None for leaf in leaves(gradient, f"{path}.grad")]


def _names_of(variables: list[Variable]) -> str:
    """What one side alone has in a container may be just the cache that is looked for, so those are left out."""
    return _digest_of(own.leaf.path for own in variables if "[" not in own.leaf.path)


def _digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(texts)).encode()).hexdigest()[:32]


def _is_new(value: Any, first: Any) -> bool:
    return type(value) is not type(first) or repr(value) != repr(first)


def _name_of(path: str) -> str:
    return path.partition(".")[0].partition("[")[0]
