"""The host's comparison of two outputs, on arrays that are cut into pieces as a worker cuts them."""

import hashlib
from types import SimpleNamespace

import numpy
import pytest

from runner.environments.replies import CallResult, Leaf
from runner.measure.checks.comparing import compare
from runner.measure.checks.outcome import Outcome
from runner.measure.checks.results import FIRST, Result
from runner.model.records import Cell

NAN, INF = float("nan"), float("inf")


def side(*arrays, **changes):
    pieces, leaves = {}, []
    for position, array in enumerate(arrays):
        digest = hashlib.sha256(array.tobytes() + array.dtype.name.encode()).hexdigest()
        pieces[digest] = numpy.array_split(array.reshape(-1), max(1, array.size // 4))
        form = {"kind": "tensor", "shape": array.shape, "dtype": array.dtype.name, "layout": "contiguous", **changes}
        leaves.append(Leaf(path=f"output[{position}]", text="", pieces=len(pieces[digest]), digest=digest, **form))
    return CallResult(leaves=leaves), pieces


def compared(base, head, tolerance=None):
    case = SimpleNamespace(matrix=SimpleNamespace(tolerance=tolerance or {}))
    reader = SimpleNamespace(
        case=case, pieces=lambda cell, leaf, stride: iter((base, head)[cell.build][1][leaf.digest])
    )
    found = compare(reader, *(Result(Cell(build, "torch"), FIRST, own[0]) for build, own in enumerate((base, head))))
    return Outcome(found.mismatches, found.obstacle, max_error=found.max_error)


@pytest.mark.parametrize("scale", [1e-20, 1e-6, 1, 1e12])
@pytest.mark.parametrize(("error", "result"), [(5e-6, "match"), (5e-4, "differ")])
def test_the_verdict_does_not_depend_on_the_scale(scale, error, result):
    base = numpy.array([1, -2, 0, 3], "float32") * numpy.float32(scale)
    assert compared(side(base), side(base + numpy.float32(error * scale))).result == result


def test_one_huge_value_hides_no_error_in_the_others():
    base = numpy.array([1e9, 1e-3, 2e-3, 3e-3], "float32")
    assert compared(side(base), side(base * numpy.array([1, 0, 0, 0], "float32"))).result == "differ"


def test_a_given_atol_is_absolute():
    tiny = numpy.full(4, 1e-7, "float32")
    assert compared(side(tiny), side(-tiny), {"*": {"atol": 1e-6}}).result == "match"
    assert compared(side(tiny), side(-tiny), {"*": {"rtol": 1e-3}}).result == "differ"


@pytest.mark.parametrize(
    ("dtype", "base", "head", "result"),
    [
        ("float32", 1000, 1000.09, "match"),
        ("float32", 1000, 1000.11, "differ"),
        ("float32", 0, 9e-6, "match"),
        ("float32", 0, 2e-5, "differ"),
        ("float64", 1000, 1000.01, "differ"),
        ("float16", 1000, 1003, "match"),
        ("float32", 0.0, -0.0, "match"),
        ("float32", NAN, -NAN, "match"),
        ("float32", 1, NAN, "differ"),
        ("float32", NAN, 1, "differ"),
        ("float32", INF, 1e38, "differ"),
        ("float32", INF, -INF, "differ"),
        ("complex64", 1j, 1j + 1e-3, "differ"),
        ("uint8", 0, 255, "differ"),
        ("int64", 2**62, 2**62 + 1, "differ"),
        ("bool", True, False, "differ"),
    ],
)
def test_one_value_in_the_last_piece_decides(dtype, base, head, result):
    assert compared(*(side(numpy.array([1] * 11 + [last], dtype)) for last in (base, head))).result == result


def test_the_note_counts_the_wrong_values_of_all_pieces_and_names_the_part():
    ones, off = numpy.ones(12, "uint8"), numpy.array([4, 1, 1, 1] * 2 + [0, 1, 1, 1], "uint8")
    found = compared(side(ones, ones), side(ones, off))
    assert (found.note, found.max_error) == ("output[1]: largest error 3, in 3 of 12 values", 3)


@pytest.mark.parametrize(
    ("tolerance", "result"),
    [
        ({"*": {"atol": 1}}, "match"),
        ({"uint8": {"atol": 1}}, "match"),
        ({"int8": {"atol": 1}}, "differ"),
        ({"*": {"atol": 1}, "uint8": {"atol": 0}}, "differ"),
    ],
)
def test_a_dtypes_own_tolerance_comes_first(tolerance, result):
    assert compared(side(numpy.ones(4, "uint8")), side(numpy.zeros(4, "uint8")), tolerance).result == result


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (side(numpy.ones((2, 2))), "shape [4] against [2, 2]"),
        (side(numpy.ones(4, "float32")), "dtype float64 against float32"),
        (side(numpy.ones(4), layout="channels_last"), "memory format contiguous against channels_last"),
        (side(numpy.ones(4), kind="array"), "type tensor against array"),
        (side(numpy.ones(4), numpy.ones(4)), "only one side has output[1]"),
        (side(), "only one side has output[0]"),
    ],
)
def test_equal_values_in_another_form_differ(head, words):
    found = compared(side(numpy.ones(4)), head)
    assert (found.result, words in found.note) == ("differ", True)


def test_what_cannot_be_compared_is_never_a_match():
    opaque = side(numpy.ones(1), kind="opaque")
    assert compared(opaque, opaque).result == compared(side(), side()).result == "unchecked"
