"""From a diff to the lines that stand for it, to the operators that run those, and to what a report says."""

import pytest

from runner.analysis import reach
from runner.analysis.edits import Edit
from runner.analysis.probes import probes_of
from runner.model.records import TracedFile, TraceRecord
from runner.workflows.change.choosing import choose

KERNEL = """constexpr int grain = 4;

void roll_kernel(Tensor& x) {
  check(x);
  if (x.is_cuda()) {
    first(x);
    second(x);
  }
  DISPATCH(x.dtype(), [&] {
    loop(x);
  });
  done(x);
}

void flip_kernel(Tensor& x) {
  flip(x);
}
"""
WITH_CODE = {3, 4, 5, 6, 7, 9, 12, 13, 15, 16, 17}


def edit(old, new, path="native/Kernels.cpp"):
    assert old in KERNEL
    return Edit(path, KERNEL, KERNEL.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "with_code", "probes"),
    [
        ("second(x)", "other(x)", WITH_CODE, {7: {7}}),
        ("loop(x)", "other(x)", WITH_CODE, {10: {9}}),
        ("    first(x);\n", "", {3, 4, 5, 6, 8, 11}, {6: {6}}),
        ("    second(x);\n", "", {3, 4, 5, 6, 8, 11}, {7: {6}}),
        ("grain = 4", "grain = 8", WITH_CODE, {1: set()}),
        ("  flip(x);", "#ifdef ARM\n  neon(x);\n#endif\n  flip(x);", {15, 19, 20}, {16: set()}),
    ],
)
def test_a_changed_line_without_code_has_a_neighbour_that_runs_with_it(old, new, with_code, probes):
    assert {line: probe.lines for line, probe in probes_of(edit(old, new), with_code).items()} == probes


def test_comments_are_no_change_but_their_look_alikes_are():
    assert edit("  check(x);", "  // Why.\n\n  check(x);").hunks == []
    assert edit("constexpr", "/* Why,\n   and how. */\nconstexpr").hunks == []
    assert Edit("f.cpp", 'f("/* a */");\n', 'f("/* b */");\n').hunks
    assert edit("  check(x);", "# define FAST\n  check(x);").hunks
    assert Edit("f.py", "x = (a\n  // 2)\n", "x = (a\n  // 3)\n").hunks
    assert Edit("f.py", "x = 1\n", "# Why.\nx = 1\n").hunks == []


def chosen(change, lines, with_code=WITH_CODE):
    ran = {name: {change.path: own} if own else {} for name, own in lines.items()}
    return choose([change], {change.path: [*with_code]} if with_code else {}, ran, [])


def test_a_docstring_is_no_change_but_a_string_that_is_used_is():
    code = 'def f():\n    r"""Doubles.\n\n    {}\n    """\n    return """\n    {}\n    """\n'
    assert Edit("a.py", code.format("Old", "a"), code.format("New\n    and more", "a")).hunks == []
    assert [hunk.lines for hunk in Edit("a.py", code.format("Old", "a"), code.format("New", "b")).hunks] == [
        range(7, 8)
    ]


def test_of_many_operators_that_run_a_change_its_namesake_comes_first():
    users = {name: [4, 12] for name in ("a", "b", "c", "roll", "d")}
    choice = chosen(edit("done(x)", "other(x)"), {**users, "flip": [16], "add": []})
    assert choice.reasons == dict.fromkeys(["roll", "a", "b"], "it runs 1 changed line of native/Kernels.cpp")
    assert choice.remarks == ["These run the change too, and --op adds them: c, d."]


def test_a_change_that_no_sample_runs_gets_the_nearest_operator_or_else_its_namesake():
    lines = {"flip": [16], "shift": [4, 5, 12], "roll": [], "unroll": []}
    assert next(iter(chosen(edit("second(x)", "other(x)"), lines).reasons)) == "shift"
    on_the_gpu = chosen(edit("second(x)", "other(x)", "Kernels.cu"), dict.fromkeys(lines), with_code=None)
    assert on_the_gpu.reasons == {"roll": "its name is like those of the change in Kernels.cu"}


def told(*records):
    return " ".join(reach.sentences(reach.changed_files(records, ["base", "head"]), False))


def trace(cases_left=0, **fields):
    return TraceRecord(build=1, files=[TracedFile(path="a.cpp", lines=(3, 4, 5, 40), **fields)], cases_left=cases_left)


def test_only_a_run_whose_cases_were_all_followed_says_that_none_ran_a_line():
    assert told(trace()).startswith("No case ran the changed code of a.cpp")
    assert told(trace(ran=(3,))) == "The cases ran the changed code of a.cpp. None ran lines 4–5, 40 of a.cpp."
    assert told(trace(2, ran=(3,))) == "The cases ran the changed code of a.cpp."
    assert told(trace(2)).endswith("the changed code of a.cpp: 2 cases could not be followed.")
    assert told(trace(ran_in_setup=(3,))).endswith("ran only before the timed statements.")


def test_shards_count_together():
    assert told(trace(), trace(ran=(3, 4)), trace(ran=(40,))).endswith("None ran line 5 of a.cpp.")


def test_a_value_that_other_files_can_use_is_named_and_is_never_called_not_run():
    value = {"uncertain": (3,), "names": ((3, "EPSILON"),)}
    assert told(trace(**value)) == (
        "It is not known whether the cases ran the changed code of a.cpp: "
        "EPSILON (line 3) can take effect where that is not seen."
    )
    assert told(trace(ran=(4, 5), **value)).endswith(
        "None ran line 40 of a.cpp. It is not known whether they used EPSILON (line 3) of a.cpp."
    )
    used = trace(ran=(3, 4, 5, 40), names=value["names"])
    assert told(trace(**value), used).endswith("a.cpp. That includes EPSILON (line 3) of a.cpp.")


def test_each_use_of_a_constant_gets_an_operator_beside_those_of_a_changed_function():
    old = KERNEL.replace("first(x)", "first(x, grain)").replace("loop(x)", "loop(x, grain)")
    change = Edit("native/Kernels.cpp", old, old.replace("grain = 4", "grain = 8").replace("flip(x)", "other(x)"))
    lines = {"flip": [16], "fliplr": [16], "flipud": [16], "early": [4, 5, 6], "late": [4, 5, 9], "neither": [4]}
    assert chosen(change, lines).reasons == {
        "flip": "it runs 1 changed line of native/Kernels.cpp",
        "early": "it uses grain of native/Kernels.cpp",
        "late": "it uses grain of native/Kernels.cpp",
    }


def test_no_name_from_a_private_file_is_given_as_a_reason():
    code = "ACME_PRICE = {}\n\ndef f():\n    return ACME_PRICE\n"
    lines = {"mylib/a.py": [4]}
    edits = (Edit("mylib/a.py", code.format(1), code.format(2), is_private) for is_private in (False, True))
    reasons = [choose([own], lines, {"add": lines}, []).reasons["add"] for own in edits]
    assert ["ACME_PRICE" in reason for reason in reasons] == [True, False]


@pytest.mark.parametrize(("other", "probed"), [("width", {8}), ("size", set())])
def test_a_use_that_may_be_of_another_classs_member_does_not_show_a_change(other, probed):
    code = f"class A:\n    size = {{}}\n\nclass B:\n    {other} = 5\n\ndef f():\n    return A.size\n"
    (probe,) = probes_of(Edit("a.py", code.format(1), code.format(2)), [8]).values()
    assert (probe.lines, probe.is_complete, probe.name) == (probed, False, "size")
