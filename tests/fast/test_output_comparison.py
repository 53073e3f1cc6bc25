"""The host's comparison of two outputs, on arrays that are cut into pieces as a worker cuts them."""

import base64
import hashlib

import numpy
import pytest

from runner.environments.replies import FirstOutput, Leaf, Piece
from runner.measure.outputs import compare_outputs

NAN, INF = float("nan"), float("inf")


def side(*arrays, **changes):
    pieces = [numpy.array_split(array.reshape(-1), max(1, array.size // 4)) for array in arrays]
    leaves = [
        Leaf(
            **{
                "path": f"output[{position}]",
                "kind": "tensor",
                "shape": array.shape,
                "dtype": array.dtype.name,
                "layout": "contiguous",
                "text": "",
                "pieces": len(pieces[position]),
                "digest": hashlib.sha256(array.tobytes()).hexdigest(),
                **changes,
            }
        )
        for position, array in enumerate(arrays)
    ]

    def read(leaf, piece):
        return Piece(dtype=arrays[leaf].dtype.name, data=base64.b64encode(pieces[leaf][piece].tobytes()).decode())

    return FirstOutput(inputs={}, changed_inputs=[], leaves=leaves, unreadable="", check_failure=""), read


def compared(base, head, tolerance=None):
    return compare_outputs(base[0], head[0], (base[1], head[1]), tolerance or {})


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
