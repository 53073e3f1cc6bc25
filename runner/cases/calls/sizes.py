"""Changes of size. Which dimensions must stay equal is found by trying, so no operator needs a rule of its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from runner.cases.calls.code import tensor_name
from runner.cases.calls.strides import with_shape
from runner.cases.calls.variation import Aspect, Change
from runner.model.call import Call, Value

# The elements of the largest tensor.
_SCALES = (2**6, 2**10, 2**14, 2**17, 2**20, 2**22)
_SHORT_LENGTHS = (1, 2, 3, 4, 7, 17, 33, 0)
# Past what 16 bits can count.
_VERY_LONG = 70_001
_MOST_TENSORS = 3
_Place = tuple[int, int]


class Tie(NamedTuple):
    """Dimensions that change their length together, each as its tensor's position and its own."""

    places: tuple[_Place, ...]
    length: int
    # Whether the lists among the arguments repeat that length, as a shape does.
    is_in_arguments: bool = False

    def resized(self, length: int, call: Call) -> Call:
        changed = {}
        for at, tensor in enumerate(call.tensors):
            shape = tuple(length if (at, axis) in self.places else size for axis, size in enumerate(tensor.shape))
            is_an_index = (
                tensor.dtype in ("int64", "int32") and len(call.tensors) > 1 and length <= tensor.high < self.length
            )
            high = max(length - 1, 0) if is_an_index else tensor.high
            changed[at] = with_shape(tensor, shape).model_copy(update={"high": high, "low": min(tensor.low, high)})
        call = call.with_tensors(changed)
        if not self.is_in_arguments:
            return call
        arguments = (own.replace(value=own.value and self._repeating(length, own.value)) for own in call.arguments)
        return call.replace(arguments=tuple(arguments))

    def _repeating(self, length: int, value: Value) -> Value:
        return value.replace(
            items=[Value(plain=length) if own == Value(plain=self.length) else own for own in value.items]
        )


def ties_of(call: Call, is_accepted: Callable[[Call], bool]) -> list[Tie]:
    ties: list[Tie] = []
    for at, tensor in enumerate(call.tensors[:_MOST_TENSORS]):
        for axis, length in enumerate(tensor.shape):
            if length and not any((at, axis) in tie.places for tie in ties):
                # A multiple keeps it divisible.
                accepted = (tie for tie in _guesses(call, (at, axis)) if is_accepted(tie.resized(2 * length, call)))
                ties += filter(None, [next(accepted, None)])
    return ties


def _guesses(call: Call, place: _Place) -> Iterator[Tie]:
    """The loosest first."""
    shapes = [tensor.shape for tensor in call.tensors]
    length, from_the_end = shapes[place[0]][place[1]], place[1] - len(shapes[place[0]])
    equal = [(at, axis) for at, own in enumerate(shapes) for axis, size in enumerate(own) if size == length]
    others = [own for own in equal if own != place]
    aligned = [(at, axis) for at, axis in others if axis - len(shapes[at]) == from_the_end]
    leading = [(at, axis) for at, axis in others if axis == place[1]]
    vectors = [(at, axis) for at, axis in others if len(shapes[at]) == 1]
    groups: tuple[list[_Place], ...] = ([], aligned, leading, *([own] for own in others[:6]), vectors, others)
    # An internal operator leaves the check of sizes to its callers, and would write past the end of a short tensor.
    if call.function.rpartition(".")[2].startswith(("_", "native_")) and not call.function.endswith("__"):
        groups = (others,)
    is_listed = any(own.value and Value(plain=length) in own.value.items for own in call.arguments)
    for is_in_arguments in (False, True)[: 1 + is_listed]:
        yield from (Tie(places, length, is_in_arguments) for places in dict.fromkeys((place, *own) for own in groups))


def size_changes(call: Call, ties: Sequence[Tie], most_elements: int) -> Iterator[Change]:
    if scaled := _scaled_together(call, ties):
        lengths = (_length_for(min(elements, most_elements), call, scaled) for elements in _SCALES)
        yield from (_resizing("scale", scaled, length) for length in dict.fromkeys(lengths) if length)
    for tie in ties:
        round_length = 2 ** round(math.log2(tie.length))
        for length in dict.fromkeys((round_length + 1, round_length - 1, round_length, *_SHORT_LENGTHS)):
            yield _resizing("size", tie, length)
        others = [other for other in ties if other != tie]
        very_long = _resizing("size", tie, _VERY_LONG)
        yield Change("size", very_long.target, very_long.words, partial(_fitted, very_long, others, most_elements // 4))


def grown_to(elements: int, call: Call, ties: Sequence[Tie]) -> Iterator[Call]:
    """Evenly, since real inputs are not long in only one dimension. Else by its longest dimensions alone."""
    # The other dimensions of a weight are its window, which stays small.
    free = (tie for tie in ties if any(at == 0 or len(call.tensors[at].shape) < 3 for at, _ in tie.places))
    lengths = {tie: tie.length for tie in free if tie.length > 1}

    def resized(wanted: dict[Tie, int]) -> Call:
        return reduce(lambda grown, tie: tie.resized(wanted[tie], grown), wanted, call)

    growing = list(lengths)
    while growing:
        shortest = min(reversed(growing), key=lengths.__getitem__)
        doubled = {**lengths, shortest: 2 * lengths[shortest]}
        if resized(doubled).elements <= elements and doubled[shortest] <= elements:
            lengths = doubled
        else:
            growing.remove(shortest)
    if resized(lengths).elements > elements // 8:
        yield resized(lengths)
    if scaled := _scaled_together(call, ties):
        yield scaled.resized(_length_for(elements, call, scaled), call)


def _length_for(elements: int, call: Call, tie: Tie) -> int:
    """At which the largest tensor has about so many. A multiple of the tie's length keeps a dimension divisible."""
    lengths = []
    for at, tensor in enumerate(call.tensors):
        if tensor.elements and (power := sum(own == at for own, _ in tie.places)):
            lengths.append(tie.length * (elements / tensor.elements) ** (1 / power))
    length = min(lengths) + 1e-6
    return tie.length * int(length / tie.length) if length > 4 * tie.length else round(length)


def _scaled_together(call: Call, ties: Sequence[Tie]) -> Tie | None:
    """The longest dimensions of the largest tensor."""
    largest = max(range(len(call.tensors)), key=lambda at: call.tensors[at].elements)
    if not (call.elements and (own := [tie for tie in ties if any(at == largest for at, _ in tie.places)])):
        return None
    longest = [tie for tie in own if tie.length == max(other.length for other in own)]
    places = tuple(dict.fromkeys(place for tie in longest for place in tie.places))
    return Tie(places, longest[0].length, any(tie.is_in_arguments for tie in longest))


def _resizing(aspect: Aspect, tie: Tie, length: int) -> Change:
    first = tie.places[0][0]
    names = "=".join(f"{tensor_name(at)}.shape[{axis}]" for at, axis in tie.places if at == first)
    return Change(
        aspect, names, f"{names}={length}", partial(tie.resized, length), length, partial(_resizing, aspect, tie)
    )


def _fitted(change: Change, others: Sequence[Tie], most_elements: int, call: Call) -> Call:
    """The longest of the other dimensions give way."""
    call = change.apply(call)
    while call.elements > most_elements and others:
        lengths = {tie: call.tensors[tie.places[0][0]].shape[tie.places[0][1]] for tie in others}
        if lengths[longest := max(others, key=lengths.__getitem__)] < 2:
            break
        call = longest.resized(lengths[longest] // 2, call)
    return call
