import itertools
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.cases.expand import load_matrices
from runner.errors import InputError
from runner.model.experiment import Options
from runner.model.matrix import cases_of
from support.command import runner_here, write
from support.simulation import matrices_of


def listed(*words):
    return json.loads(runner_here("matrix", *words, "--json").out)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("interp", 104),
        ("interp_modes", 36),
        ("grid_sampler", 48),
        ("interp_compile", 8),
        ("transforms_classification", 30),
        ("transforms_detection", 15),
        ("transforms_segmentation", 3),
        ("transforms_single", 18),
        ("models", 2),
    ],
)
def test_the_shipped_matrices_have_their_cases(name, count):
    assert len(listed(name)) == count
    assert listed(name, "--device=cuda")


def test_interp_has_its_labels_and_its_pillow_column():
    cases = listed("matrices/interp.yaml")
    assert cases[0]["label"] == "3 torch.uint8 channels_last bilinear (256, 256) -> (32, 32) aa=True"
    assert sum(case["variants"] == ["torch", "pillow"] for case in cases) == 26
    assert {case["case"]["dtype"] for case in listed("interp", "--device=cuda")} == {"float32", "float16"}


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        (["sizes=core"], 56),
        (["channels=3", "antialias=true"], 26),
        (["antialias=False"], 52),
        (["size=[270,268]"], 8),
        (["size=(270, 268)"], 8),
        (["size=270x268"], 8),
        (["size=520,712"], 32),
        (["size=520", "size=712"], 32),
        (["variant=pillow"], 26),
    ],
)
def test_only_keeps_the_matching_cases(filters, count):
    assert len(listed("interp", *(f"--only={text}" for text in filters))) == count


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("chanels=3", "Did you mean 'channels'?"),
        ("channels=5", "Values of channels: 3, 4"),
        ("channels", "expected AXIS=VALUE"),
        ("dtype=float16", "No case is left on cpu"),
    ],
)
def test_a_filter_that_matches_nothing_says_what_would(text, words):
    assert words in runner_here("matrix", "interp", "--only", text, code=2).err


def test_set_and_threads_replace_values(tmp_path):
    write(tmp_path / "m.yaml", "axes: {n: [1]}\nstmt: n")
    found = listed("m.yaml", "--set", "n=5,[6,7]", "--threads", "1,4")
    assert [(case["threads"], case["case"]["n"]) for case in found] == [(1, 5), (1, [6, 7]), (4, 5), (4, [6, 7])]


def test_a_case_keeps_its_id_whatever_its_place_its_label_and_the_other_cases(tmp_path):
    write(tmp_path / "one.yaml", "name: A\naxes: {n: [1, 2], mode: [a, b]}\nstmt: n")
    write(tmp_path / "other.yaml", "name: A\nlabel: '{n}'\naxes: {mode: [c, b], n: [3, 2]}\nstmt: n + 0")
    ids = [{(c["case"]["n"], c["case"]["mode"]): c["case_id"] for c in listed(f"{n}.yaml")} for n in ("one", "other")]
    assert set(ids[0].values()) & set(ids[1].values()) == {ids[0][2, "b"]} == {ids[1][2, "b"]}
    assert listed("one.yaml", "--only=n=2", "--only=mode=b")[0]["case_id"] == ids[0][2, "b"] == "22d92d628b68c9b3"
    assert listed("one.yaml", "--threads=2")[-1]["case_id"] != ids[0][2, "b"]


def test_torchvision_and_a_compiler_are_required_only_where_they_are_used():
    def required(name, *only):
        cases = cases_of(load_matrices({"matrix": [name]}, Options(only=only)))
        return {text for case in cases for variant in case.variants for text in variant.requires}

    assert required("interp") == set()
    assert required("interp", "variant=torchvision") == required("transforms_single") == {"torchvision"}
    assert required("interp_compile") == {"compiler"}
    assert required("interp_compile", "variant=eager") == set()


VALUES = st.one_of(st.integers(-3, 3), st.booleans(), st.none(), st.sampled_from(["1", "no", "é", "a b", "1e-3", [1]]))
AXES = st.dictionaries(
    st.sampled_from("abcd"), st.lists(VALUES, min_size=1, max_size=4, unique_by=json.dumps), min_size=1, max_size=3
)


def as_yaml(**matrix):
    """Text is quoted, as it must be where it could be taken for something else."""
    return json.dumps({**matrix, "stmt": "f()"}, ensure_ascii=False)


@given(AXES, st.sampled_from(["constant", "{device}", None]))
def test_expansion_is_the_product_in_order_with_a_label_for_each(axes, label):
    cases = cases_of(matrices_of(as_yaml(axes=axes, label=label)))
    expected = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    assert json.dumps([case.values for case in cases]) == json.dumps(expected)
    assert [case.position for case in cases] == list(range(len(cases)))
    assert len({case.label for case in cases}) == len({case.id for case in cases}) == len(cases)


@given(st.dictionaries(st.sampled_from("abc"), st.sets(st.integers(0, 5), min_size=2), min_size=1), st.data())
def test_only_and_exclude_split_the_cases_between_them(axes, data):
    axes = {name: sorted(values) for name, values in axes.items()}
    name = data.draw(st.sampled_from(sorted(axes)))
    value = data.draw(st.sampled_from(axes[name]))
    whole = yaml.safe_dump({"axes": axes, "stmt": "f()"})
    kept = cases_of(matrices_of(whole, Options(only=(f"{name}={value}",))))
    rest = cases_of(matrices_of(yaml.safe_dump({"axes": axes, "exclude": [{name: value}], "stmt": "f()"})))
    assert {case.values[name] for case in kept} == {value}
    assert sorted(case.label for case in (*kept, *rest)) == sorted(case.label for case in cases_of(matrices_of(whole)))


def test_a_first_call_is_compared_only_with_first_calls():
    variants = "variants: {a: f(), b: {stmt: f(), once: true}, c: g(), d: {stmt: g(), once: true}}"
    assert [(pair.base, pair.head) for pair in matrices_of(variants)[0].pairs] == [("a", "c"), ("b", "d")]
    with pytest.raises(InputError, match="cannot be compared with one without"):
        matrices_of(f"{variants}\ncompare: [{{base: a, head: b}}]")
