"""A change that lies in no function leads to the code that uses it, or is named as unknown."""

import pytest

from runner.analysis.edits import Edit
from runner.analysis.probes import Probe, probes_of
from runner.worker.tracers.python import lines_in_functions

CPP = """#include <cmath>
#define SQUARE(x) \\
  ((x) * (x))
constexpr float EPSILON = 1e-12;  // not { a brace
static const float TWICE = 2 * EPSILON;
namespace at::native {
int limit = 7;
enum class Mode { Fast = 1, Exact = 2 };
DEFINE_DISPATCH(loss_stub)
struct Options {
  int rows = 2;
  int area() const { return rows * 3; }
};

TORCH_IMPL_FUNC(loss)
(Tensor& x, int steps = 1) {
  check(x, "EPSILON }");
  DISPATCH(x.dtype(), [&] {
    clamp(x, EPSILON);
  });
}

template <class T = float, std::enable_if_t<std::is_same_v<T, A<B<C>>>, int> = 1>
T other(T x) {
  x += TWICE;
  x += limit;
  use(Mode::Exact);
  return SQUARE(x);
}
}
"""
CPP_WITH_CODE = {12, 16, 17, 18, 24, 25, 26, 27, 28}
PYTHON = """import functools
import math

SCALE = 2
TABLE = {
    "a": SCALE,
    "b": 3,
}


class Options:
    threshold = 1000

    def shown(self):
        return self.threshold


@functools.lru_cache(8)
def looked_up(key):
    return TABLE[key]


def scaled(
    x,
    by=1,
):
    return math.floor(x * by * SCALE)


def shadowed(SCALE, threshold):
    return SCALE + threshold


def made():
    return 5


MADE = made()
"""


def probe(lines, is_complete, name=""):
    return Probe(frozenset(lines), is_complete, name)


@pytest.mark.parametrize(
    ("old", "new", "probes"),
    [
        ("1e-12", "1e-6", {4: probe({18, 25}, True, "EPSILON")}),
        ("(x) * (x)", "(x) * (x) * 1", {3: probe({28}, True, "SQUARE")}),
        ("limit = 7", "limit = 8", {7: probe({26}, False, "limit")}),
        ("Exact = 2", "Exact = 3", {8: probe({27}, True, "Mode")}),
        ("rows = 2", "rows = 4", {11: probe({12}, False, "rows")}),
        ("steps = 1", "steps = 2", {16: probe({16, 17, 18}, True)}),
        ("T = float", "T = double", {23: probe({24, 25, 26, 27, 28}, True)}),
        ("(loss_stub)", "(other_stub)", {9: probe((), False, "DEFINE_DISPATCH")}),
        ("<cmath>", "<cstdlib>", {1: probe((), False, "#include")}),
    ],
)
def test_a_cpp_definition_is_followed_to_its_uses(old, new, probes):
    assert probes_of(Edit("Loss.cpp", CPP, CPP.replace(old, new)), CPP_WITH_CODE) == probes


def test_other_files_can_use_the_constant_of_a_header():
    probes = probes_of(Edit("Loss.h", CPP, CPP.replace("1e-12", "1e-6")), CPP_WITH_CODE)
    assert probes == {4: probe({18, 25}, False, "EPSILON")}


def test_an_include_goes_with_the_other_changes_of_its_file():
    new = CPP.replace("<cmath>", "<cstdlib>").replace("x += limit", "x -= limit")
    assert probes_of(Edit("Loss.cpp", CPP, new), CPP_WITH_CODE) == dict.fromkeys((1, 26), probe({26}, True))


def test_a_hunk_that_reaches_from_a_constant_into_a_function_has_both():
    code = "constexpr int a = {0};\nint f() {{ return {0}; }}\nint g() {{ return a; }}\n"
    probes = probes_of(Edit("a.cpp", code.format(1), code.format(2)), {2, 3})
    assert probes == {1: probe({3}, True, "a"), 2: probe({2}, True)}


@pytest.mark.parametrize(
    ("old", "new", "uses", "is_complete", "name"),
    [
        ("SCALE = 2", "SCALE = 3", ["TABLE[key]", "math.floor"], False, "SCALE"),
        ('    "b": 3,\n', "", ["TABLE[key]"], False, "TABLE"),
        ("threshold = 1000", "threshold = 10", ["self.threshold"], False, "threshold"),
        ("by=1", "by=2", ["math.floor"], True, ""),
        ("    by=1,\n", "", ["math.floor"], True, ""),
        ("lru_cache(8)", "lru_cache(9)", ["TABLE[key]"], False, "looked_up"),
        ("@functools.lru_cache(8)\n", "", ["TABLE[key]"], False, "looked_up"),
        ("import math", "import cmath as math", ["math.floor"], True, "math"),
        ("return 5", "return 6", ["return 6"], False, "made"),
        ("    def shown(self):\n        return self.threshold\n", "", [], False, "shown"),
        ("MADE = made()", "MADE = made() + 1", [], False, "MADE"),
    ],
)
def test_a_python_definition_is_followed_to_its_uses(old, new, uses, is_complete, name):
    text = PYTHON.replace(old, new)
    with_code = set(lines_in_functions(compile(text, "a.py", "exec")))
    (found,) = probes_of(Edit("a.py", PYTHON, text), with_code).values()
    lines = (text.splitlines()[line - 1] for line in sorted(found.lines))
    bodies = [line for line in lines if not line.startswith(("def", "@"))]
    assert len(bodies) == len(uses)
    assert all(use in line for use, line in zip(uses, bodies, strict=True))
    assert (found.is_complete, found.name) == (is_complete, name)


def test_python_that_cannot_be_parsed_keeps_its_hunks():
    code = "A = {0}\n\ndef f(:\n    pass\n    return {0}\n"
    probes = probes_of(Edit("a.py", code.format(1), code.format(2)), {4, 5})
    assert probes == {1: probe((), False), 5: probe({5}, True)}


MEMBERS = """class Options:
    size = {}

    def method(self, other):
        return {}

    @staticmethod
    def static(self):
        return self.size

class Heir(Options):
    def inherited(self, other):
        return {}

class Unrelated:
    def method(self):
        return self.size

OPTIONS = Options()
SWAPPED = Options()
SWAPPED = Unrelated()

def function(other):
    return {}

def shadowing(Options, OPTIONS):
    return Options.size + OPTIONS.size
"""


@pytest.mark.parametrize(
    ("uses", "lines"),
    [
        (("self.size", "self.size", "Options.size"), {5, 13, 24}),
        (("OPTIONS.size", "Heir.size", "OPTIONS.size.real"), {5, 13, 24}),
        (("other.size", "self.other.size", "other().size"), set()),
        (("(lambda self: self.size)(other)", "other.Options.size", "SWAPPED.size"), set()),
        (("self.size", "0\n        self.size = 5", "0"), set()),
    ],
)
def test_a_python_attribute_is_a_use_only_on_an_object_of_its_class(uses, lines):
    old, new = (MEMBERS.format(value, *uses) for value in (1, 2))
    with_code = set(lines_in_functions(compile(new, "a.py", "exec")))
    assert probes_of(Edit("a.py", old, new), with_code) == {2: probe(lines, False, "size")}


def test_an_attribute_that_a_module_sets_is_followed_on_that_object_only():
    code = "config.size = {}\ndef f():\n    return config.size\ndef g(x):\n    return x.size\n"
    assert probes_of(Edit("a.py", code.format(1), code.format(2)), {3, 5}) == {1: probe({3}, False, "size")}


CPP_MEMBERS = """namespace at::native {
constexpr float epsilon = 1;
#define FIELD first
struct Options {
  int size = 2;
  int inside(Tensor x) { return USE; }
};
int Options::outside(Tensor x) { return USE; }
int function(Tensor x, const Options& options, Options* pointer) { return USE; }
}
"""


@pytest.mark.parametrize(
    ("old", "use", "lines"),
    [
        ("size = 2", "size", {6, 8}),
        ("size = 2", "this->size", {6, 8}),
        ("size = 2", "Options::size", {6, 8, 9}),
        ("size = 2", "options.size", {9}),
        ("size = 2", "pointer->size", {9}),
        ("size = 2", "x.size(0) + x.options.size + f()->size + Other::size", set()),
        ("epsilon = 1", "epsilon", {6, 8, 9}),
        ("epsilon = 1", "at::native::epsilon", {6, 8, 9}),
        ("epsilon = 1", "::epsilon", {6, 8, 9}),
        ("epsilon = 1", "n-->epsilon", {6, 8, 9}),
        ("epsilon = 1", "x.epsilon + std::numeric_limits<float>::epsilon() + limits::epsilon()", set()),
        ("FIELD first", "x.FIELD", {6, 8, 9}),
    ],
)
def test_a_cpp_name_is_not_used_by_a_member_of_something_else(old, use, lines):
    code = CPP_MEMBERS.replace("USE", use)
    (found,) = probes_of(Edit("a.cpp", code, code.replace(old, f"{old}0")), {6, 8, 9}).values()
    assert found.lines == lines


@pytest.mark.parametrize(
    ("body", "lines", "is_complete"),
    [
        ("float scale = 2; return scale;", set(), False),
        ("for (const auto& scale : xs) { use(scale); }", set(), False),
        ("std::vector<float> scale(3); return scale[0];", set(), False),
        ("return x * scale;", {2}, True),
        ("return scale;", {2}, True),
        ("if (x) return 1; else use(x*scale, x & scale);", {2}, True),
    ],
)
def test_a_cpp_variable_that_hides_a_constant_is_no_use_of_it(body, lines, is_complete):
    code = f"constexpr float scale = VALUE;\nfloat f(float x) {{ {body} }}\n"
    edit = Edit("a.cpp", code.replace("VALUE", "1"), code.replace("VALUE", "3"))
    assert probes_of(edit, {2}) == {1: probe(lines, is_complete, "scale")}


@pytest.mark.parametrize(
    ("user", "is_complete"),
    [
        ("static int made = outer();", False),
        ("static Table table(outer());", False),
        ("struct Start { Start() { outer(); } };\nstatic Start start;", False),
        ("TORCH_LIBRARY(ops, m) {\n  outer();\n}", False),
        ("TORCH_LIBRARY(ops, m) {\n  m.def(name, &outer);\n}", True),
        ("REGISTER_DISPATCH(stub, &outer);", True),
        ("int outer();", True),
    ],
)
def test_cpp_that_a_static_initialiser_may_call_is_never_called_not_run(user, is_complete):
    code = "int inner() {\n  return VALUE;\n}\n\nint outer() {\n  return inner();\n}\n\n" + user + "\n"
    edit = Edit("a.cpp", code.replace("VALUE", "1"), code.replace("VALUE", "3"))
    assert probes_of(edit, {2, 6})[2][:2] == ({2}, is_complete)
