"""The search's own logic, on a screen whose answers are known."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from pydantic import ValidationError

from runner.analysis.gate import exit_code
from runner.analysis.samples import Samples
from runner.cases.calls.changes import changes_of
from runner.cases.calls.code import whole_code
from runner.cases.calls.forms import form_changes
from runner.cases.calls.matrix import matrix_of
from runner.cases.calls.sizes import grown_to, ties_of
from runner.cases.calls.strides import stored_elements, with_shape
from runner.cases.calls.variation import Variation
from runner.console import Progress
from runner.measure.screen import Look, for_screening, is_the_heads_failure
from runner.measure.timing.schedule import Scheduler
from runner.model.call import Argument, Call, Tensor, Value
from runner.model.experiment import Options
from runner.model.matrix import Matrix
from runner.model.records import BuildRecord, EndRecord, MemoryFigure
from runner.model.search import Coverage, Search, WorstSize
from runner.report.search import conclusion, coverage
from runner.store import journal
from runner.store.folder import RunFolder
from runner.workflows.explore import confirming
from runner.workflows.explore.boundary import settle_size
from runner.workflows.explore.causes import Causes, Suspect
from runner.workflows.explore.confirming import label_of
from runner.workflows.explore.given import GivenLooks, GivenRow, GivenScreen, GivenSuspect
from runner.workflows.explore.screening import Screening
from runner.workflows.explore.sensitivity import visible_slowdown_percent
from runner.workflows.explore.worst_size import find_worst_size
from runner.workflows.publish import publish
from support.command import report_of, runner_here, write
from support.simulation import Noise, SimulatedMachine, facts_of, numbered_cases


def call_of(function, *shapes, **fields):
    arguments = [Argument(value=Value(kind="tensor", plain=at)) for at in range(len(shapes))]
    tensors = [Tensor(shape=shape, dtype="float32", **fields) for shape in shapes]
    return Call(function=function, arguments=arguments, tensors=tensors)


IMAGE = call_of("torch.relu", (1, 3, 64, 64), order=(0, 2, 3, 1))


class KnownScreen:
    def __init__(self, symptoms, digest=lambda process: "", with_seed=lambda call, seed: True):
        self.symptoms, self.digest, self.process, self.seen = symptoms, digest, 0, []
        self.goes_wrong, self.reads_unwritten = with_seed, lambda call: False

    def accepts(self, call):
        return True

    def close(self):
        self.process += 1

    def look(self, call):
        self.seen.append(call)
        symptoms = self.symptoms(call, call.tensors[0], self.process) or {}
        return Look("compared", symptoms, "", self.digest(self.process), 1e-6, symptoms.get("slower", 0))


def search(screen, seed=0, seconds=600, given=IMAGE):
    screening = Screening(screen, [[given]], [1, 4], seed)
    screening.run(seconds, lambda *progress: None)
    suspects = (causes := Causes(screen, screening, 600)).find()
    for suspect in suspects:
        settle_size(causes, suspect)
    return suspects, causes


class MachineWithMemory(SimulatedMachine):
    """The head has the fault `peak` or `growth` in the cases that `hungry` names one for."""

    def __init__(self, *arguments, hungry):
        super().__init__(*arguments)
        self._hungry = hungry

    def probe(self, case, cells):
        record = super().probe(case, cells)
        if not self._hungry(case):
            return record
        figures = {self._hungry(case): MemoryFigure(base=2**20, head=2**23, verdict="more")}
        return record.replace(outputs=[check.replace(**figures) for check in record.outputs])


def simulate_the_confirming_run(monkeypatch, truth, noise, differing=lambda case: "", hungry=lambda case: ""):
    def measure(folder, backends, is_a_step=False, traces=True):
        with journal.appending(folder.journal) as store:
            samples = Samples(folder.records(), store)
            for number, build in enumerate(folder.experiment.builds):
                samples.add(BuildRecord(build=number, threads=1, startup_seconds=2, facts=facts_of(build)))
            machine = MachineWithMemory(truth, Noise(offset=noise), 1, differing, hungry=hungry)
            Scheduler(folder.experiment, machine, samples, 1).run()

    monkeypatch.setattr(confirming, "measure", measure)


def test_one_cause_gives_one_suspect_in_its_most_ordinary_form():
    def symptoms(call, x, process):
        return x.order != (0, 2, 3, 1) and {"slower": 1.2 if x.order else 1.0}

    (suspect,), _ = search(KnownScreen(symptoms))
    assert (suspect.variation.words, suspect.boundary) == ("x contiguous (channels_first)", "")
    assert {member.words for member in suspect.members} == {"x contiguous (channels_first)", "x transposed"}
    assert suspect.variations > 10


def test_a_cause_that_needs_two_changes_loses_all_others():
    (suspect,), _ = search(KnownScreen(lambda call, x, _: call.threads > 1 and x.requires_grad and {"slower": 1}))
    assert suspect.variation.words == "backward, threads=4"


@pytest.mark.parametrize(("symptom", "mild", "bad"), [("slower", 0.12, 1.5), ("wrong", 0.004, 0.9)])
def test_a_mild_symptom_everywhere_does_not_hide_a_bad_one(symptom, mild, bad):
    suspects, _ = search(KnownScreen(lambda call, x, _: {symptom: bad if x.view == "offset" else mild}))
    assert [("x offset" in own.variation.words, own.severity) for own in suspects] == [(True, bad), (False, mild)]


@pytest.mark.parametrize(
    ("is_slow", "words"),
    [
        (lambda x: x.elements > 100_000, "from x.shape[2]=x.shape[3]=183 (with 100,467 elements"),
        (lambda x: 0 < x.elements < 1_000 and x.shape[2] == x.shape[3], "up to x.shape[2]=x.shape[3]=18 (with"),
    ],
)
def test_a_boundary_is_located_exactly(is_slow, words):
    def symptoms(call, x, process):
        return is_slow(x) and x.shape[:2] == (1, 3) and x.shape[2] == x.shape[3] and {"slower": 1}

    (suspect,), _ = search(KnownScreen(symptoms))
    assert words in suspect.boundary


@pytest.mark.parametrize(
    "slowdown", [lambda x: math.log1p(x.elements) / 10 - 0.9, lambda x: x.shape[3] > 300 and x.shape[3] % 4 != 1]
)
def test_a_gradual_or_scattered_slowdown_gets_no_boundary(slowdown):
    suspects, _ = search(KnownScreen(lambda call, x, _: slowdown(x) > 0.1 and {"slower": float(slowdown(x))}))
    assert suspects
    assert {own.boundary for own in suspects} == {""}


@pytest.mark.parametrize(("is_for_any_values", "words"), [(True, "from x.shape[2]=x.shape[3]=183"), (False, "")])
def test_a_wrong_result_has_a_boundary_only_if_other_values_agree(is_for_any_values, words):
    def symptoms(call, x, process):
        return x.elements > 100_000 and x.shape[:2] == (1, 3) and x.shape[2] == x.shape[3] and {"wrong": 1}

    (suspect,), _ = search(KnownScreen(symptoms, with_seed=lambda call, seed: is_for_any_values or seed % 3))
    assert words in suspect.boundary
    assert bool(suspect.boundary) is is_for_any_values


def test_a_wrong_result_is_shown_at_the_smallest_size():
    (suspect,), _ = search(KnownScreen(lambda call, x, _: x.view == "offset" and {"wrong": 1}))
    assert suspect.variation.call.tensors[0].shape == (1, 3, 5, 5)


def test_the_luck_of_one_pair_of_processes_is_no_suspect_but_a_wrong_result_is_never_forgotten():
    def symptoms(call, x, process):
        return not process and {"slower": 0.2, **({"wrong": 1} if x.view == "offset" else {})}

    suspects, causes = search(KnownScreen(symptoms))
    assert suspects == []
    assert {(symptom, "x offset" in own.words) for symptom, own in causes.unrepeated} == {("wrong", True)}


def test_a_base_that_does_not_repeat_itself_is_counted_as_unchecked():
    suspects, causes = search(KnownScreen(lambda call, x, _: x.view == "offset" and {"wrong": 1}, digest=str))
    assert (suspects, causes.unrepeated) == ([], [])
    assert causes.screening.coverage()[0].fates["unchecked"] > 0


@pytest.mark.parametrize("stays_wrong", [False, True])
def test_a_base_that_reads_unwritten_memory_excuses_only_a_difference_that_does_not_come_back(stays_wrong):
    screen = KnownScreen(lambda call, x, process: x.view == "offset" and (stays_wrong or not process) and {"wrong": 1})
    screen.reads_unwritten = lambda call: True
    suspects, causes = search(screen)
    assert (len(suspects), causes.unrepeated) == (stays_wrong, [])
    assert ("unchecked" in causes.screening.coverage()[0].fates) is not stays_wrong


@pytest.mark.parametrize(
    ("slowdowns", "noise", "found", "left_open"),
    [([1], 0.005, 0, 0), ([1], 0.08, 0, 0), ([1.1], 0.5, 0, 1), ([1.1, 9], 0.1, 1, 1)],
)
def test_the_confirming_run_settles_its_suspects_or_names_them_as_open(
    monkeypatch, tmp_path, slowdowns, noise, found, left_open
):
    def truth(case, cell):
        return 0.1 * slowdowns[case.position] ** cell.build

    simulate_the_confirming_run(monkeypatch, truth, noise)
    calls = [call_of("torch.relu", (4 + at,)) for at in range(len(slowdowns))]
    experiment = for_screening(numbered_cases(1, threshold_percent=10), [1])
    suspects = [Suspect("slower", Variation(call), Look("compared")) for call in calls]
    confirmed = confirming.confirm(experiment, suspects, None, tmp_path / "suspects", GivenLooks([], Counter(), []))
    assert (len(confirmed.findings), len(confirmed.undecided)) == (found, left_open)


def test_a_seed_repeats_a_search_within_the_bounds():
    screens = [KnownScreen(lambda *_: None) for _ in range(3)]
    for screen, seed in zip(screens, (1, 1, 2), strict=True):
        search(screen, seed)
    assert screens[0].seen == screens[1].seen != screens[2].seen
    assert 2**21 < max(call.elements for call in screens[0].seen) <= 1.1 * 2**22
    assert {0, 1, 63, 65, 70_001} <= {call.tensors[0].shape[3] for call in screens[0].seen}


def test_what_the_budget_cuts_off_is_counted():
    _, causes = search(KnownScreen(lambda *_: None), seconds=0)
    assert causes.screening.coverage()[0].fates == {"not reached": 1}


def test_the_inner_dimensions_of_a_product_change_together():
    def is_accepted(call):
        return call.tensors[0].shape[1] == call.tensors[1].shape[0]

    ties = ties_of(call_of("torch.mm", (8, 8), (8, 8)), is_accepted)
    assert [tie.places for tie in ties] == [((0, 0),), ((0, 1), (1, 0)), ((1, 1),)]


@pytest.mark.parametrize(
    ("base", "head", "is_one"),
    [
        ("", "RuntimeError: no", True),
        ("RuntimeError: no", "", False),
        ("RuntimeError: no", "TypeError: no", False),
        ("RuntimeError: no", "crashed with SIGSEGV", True),
        ("crashed with SIGSEGV", "crashed with SIGABRT", False),
    ],
)
def test_whose_failure_it_is(base, head, is_one):
    assert is_the_heads_failure(base, head) is is_one


@pytest.mark.parametrize(
    "damage",
    [
        {"function": "torch.os.system"},
        {"function": "torch.relu\n"},
        {"arguments": [{"name": "a=print(1), b", "is_keyword": True, "value": {}}]},
        {"arguments": [{"value": {"kind": "constant", "name": "os.abort()"}}]},
        {"arguments": [{"value": {"kind": "tensor", "plain": 1}}]},
        {"tensors": [{"shape": [2], "dtype": "x); print(1"}]},
        {"tensors": [{"shape": [2], "dtype": "bool", "order": [3]}]},
        {"tensors": [{"shape": [2], "dtype": "bool", "strides": [1, 1]}]},
        {"output": "print(1)"},
    ],
)
def test_a_worker_cannot_put_code_into_a_call(damage):
    with pytest.raises(ValidationError):
        IMAGE.replace(**damage)


def test_the_findings_matrix_has_each_call_at_its_own_thread_count_and_keeps_the_tolerance(tmp_path):
    calls = {'a "quoted" {label}: #1': IMAGE, "two": call_of("torch.mm", (2, 3), (3, 4)).replace(threads=4)}
    tolerance = {"*": {"rtol": 1e-5}, "uint8": {"atol": math.inf}}
    like = Matrix(name="m", arguments=(), file="m", variants=(), tolerance=tolerance, env={"A": "1"})
    matrix = matrix_of(calls, like, Options())
    assert [(case.label, case.threads) for case in matrix.cases] == list(zip(calls, (1, 4), strict=True))
    assert (matrix.tolerance, matrix.env) == (tolerance, {"A": "1"})
    assert whole_code(calls["two"], "cpu").splitlines()[1:3] == matrix.cases[1].prelude.splitlines()[:2]
    assert len(runner_here("matrix", write(tmp_path / "f.yaml", matrix.text)).out.splitlines()) == 2


@pytest.mark.parametrize(
    ("more", "words"),
    [("--head=2.2.0", "one head"), ("--shard=1/2", "--seed"), ("--slurm=2", "--seed"), ("--out=.", "findings.yaml")],
)
def test_what_a_search_cannot_do_is_refused_before_any_download(tmp_path, more, words):
    write(tmp_path / "findings.yaml", "stmt: mine()")
    assert words in runner_here("explore", "--base=2.0.1", "--head=2.1.0", "--stmt=f()", more, code=2).err


def test_a_sample_grows_in_all_its_dimensions():
    product = call_of("torch.mm", (5, 10), (10, 5))
    ties = ties_of(product, lambda call: call.tensors[0].shape[1] == call.tensors[1].shape[0])
    evenly, lengthwise = ([own.shape for own in call.tensors] for call in grown_to(2**18, product, ties))
    assert (evenly, lengthwise[0]) == ([(640, 320), (320, 640)], (5, 52420))


@pytest.mark.parametrize(("requires_grad", "ending"), [(False, "[4]: as given"), (True, "[4]: as given, backward")])
def test_a_finding_says_that_its_given_call_has_a_backward_pass(requires_grad, ending):
    variation = Variation(call_of("torch.relu", (4,), requires_grad=requires_grad))
    assert label_of(Suspect("slower", variation, look=None)).endswith(ending)


def truth_of_the_given(case, cell):
    """On the head, the second case is slow and the third fails."""
    if cell.build and case.position == 2:
        return "RuntimeError: planted"
    if case.position == 4:
        return "RuntimeError: on both sides"
    return 2e-3 if cell.build and case.position == 1 else 1e-3


def look_at_given(seconds):
    machine = SimulatedMachine(truth_of_the_given, Noise(offset=0.005), 1, lambda case: "wrong" * (case.position == 3))
    return GivenScreen(numbered_cases(5, threshold_percent=10), machine, Samples(), Progress("")).run(seconds)


def test_a_given_case_that_is_slow_fails_or_differs_is_a_suspect():
    suspects, fates, rows = look_at_given(600)
    assert [(own.symptom, own.case.position) for own in suspects] == [("fails", 2), ("wrong", 3), ("slower", 1)]
    assert fates == {"compared": 4, "rejected": 1}
    assert [row.case.position for row in rows] == [0, 1, 2, 3]


def test_given_cases_that_the_budget_cuts_off_leave_the_search_incomplete():
    fates = look_at_given(0).fates
    assert fates == {"not reached": 5}
    assert not Search(seed=0, seconds=1, command="", coverage=(), given=fates).is_complete


def rows_of(given):
    return [GivenRow(case, case.variants[0].name) for case in given.cases]


def searched(path, given, looks=None, suspects=(), **fields):
    """The comparison that a search ends with. By default its quick looks have seen nothing."""
    looks = looks or GivenLooks([], Counter(compared=len(given.cases)), rows_of(given))
    experiment = for_screening(given, [1])
    confirmed = confirming.confirm(experiment, suspects, None, path / "suspects", looks)
    covered = [Coverage(operator="relu", fates={"compared": 400}, aspects={})]
    found = Search(seed=0, seconds=1, command="runner explore", coverage=covered, given=looks.fates, **fields)
    found = found.replace(findings=confirmed.findings, undecided=confirmed.undecided, has_judged_the_given=True)
    folder = RunFolder.create(path / "run", experiment.replace(matrices=confirmed.matrices, search=found))
    with folder.appending() as store:
        for record in (*confirmed.records, EndRecord(reason="settled", budget_seconds=0)):
            store(record)
    return publish(folder)


@pytest.mark.parametrize(("figure", "words"), [("peak", "the peak grew from 1 M"), ("growth", "each call keeps 8 M")])
@pytest.mark.parametrize("is_gated", [False, True])
def test_more_memory_in_a_given_case_is_a_finding(monkeypatch, tmp_path, figure, words, is_gated):
    def hungry(case):
        return figure if case.values["n"] == 1 else ""

    given = numbered_cases(3, threshold_percent=10, fail_on_regression=is_gated)
    machine = MachineWithMemory(lambda case, cell: 1e-3, Noise(), 1, hungry=hungry)
    looks = GivenScreen(given, machine, Samples(), Progress("")).run(600)
    assert [(own.symptom, own.case.position) for own in looks.suspects] == [("more memory", 1)]
    simulate_the_confirming_run(monkeypatch, lambda case, cell: 1e-3, 0.005, hungry=hungry)
    comparison = searched(tmp_path, given, looks)
    assert conclusion(comparison)[:2] == (
        "Regression",
        "more memory in 1 finding, from 3 given cases and 400 variations",
    )
    assert [row.label for row in comparison.rows] == [given.cases[1].label]
    assert exit_code(comparison) == int(is_gated)
    assert f"More memory ({words}" in (tmp_path / "run/speedup.md").read_text()


def test_more_memory_in_a_variation_that_was_suspected_of_something_else_is_a_finding(monkeypatch, tmp_path):
    simulate_the_confirming_run(
        monkeypatch, lambda *_: 1e-3, 0.005, hungry=lambda c: "peak" if "relu" in c.label else ""
    )
    suspect = Suspect("slower", Variation(call_of("torch.relu", (4,))), Look("compared"))
    comparison = searched(tmp_path, numbered_cases(1, threshold_percent=10), suspects=[suspect])
    assert [(own.symptom, own.is_given) for own in comparison.search.findings] == [("more memory", False)]


@pytest.mark.parametrize(
    ("on_the_head", "noise", "note", "title", "code"),
    [
        (1.13e-3, 0.005, "", "Regression", 1),
        (1.09e-3, 0.5, "", "Inconclusive", 6),
        (1e-3, 0.005, "wrong", "Different results", 4),
        ("RuntimeError: planted", 0.005, "", "Failure", 5),
        (1e-3, 0.005, "", "Nothing found", 0),
    ],
)
def test_a_given_case_that_passed_its_quick_look_is_still_judged(
    monkeypatch, tmp_path, on_the_head, noise, note, title, code
):
    simulate_the_confirming_run(monkeypatch, lambda _, cell: on_the_head if cell.build else 1e-3, noise, lambda _: note)
    comparison = searched(tmp_path, numbered_cases(1, threshold_percent=10, fail_on_regression=True))
    assert (conclusion(comparison)[0], exit_code(comparison)) == (title, code)
    assert len(comparison.search.findings) + len(comparison.search.undecided) == bool(code)


def test_the_worst_of_many_slow_given_cases_are_reported_and_the_rest_counted(monkeypatch, tmp_path):
    def truth(case, cell):
        return 1e-3 * 1.5 ** ((1 + case.values["n"]) * cell.build)

    given = numbered_cases(11, threshold_percent=10)
    looks = GivenScreen(given, SimulatedMachine(truth, Noise(), 1), Samples(), Progress("")).run(600)
    simulate_the_confirming_run(monkeypatch, truth, 0.005)
    confirmed = confirming.confirm(for_screening(given, [1]), [], None, tmp_path / "suspects", looks)
    assert [case.values["n"] for case in confirmed.matrices[1].cases] == list(range(3, 11))
    assert (len(confirmed.findings), confirmed.lesser) == (8, 3)


@pytest.mark.parametrize(
    ("percent", "words"), [(18, "would have seen a slowdown of about 18% or more"), (None, "it is not known what size")]
)
def test_nothing_found_says_what_would_have_been_seen(monkeypatch, tmp_path, percent, words):
    simulate_the_confirming_run(monkeypatch, lambda case, cell: 1e-3, 0.005)
    comparison = searched(tmp_path, numbered_cases(2, threshold_percent=10), visible_slowdown_percent=percent)
    of_the_given, of_the_variations = conclusion(comparison)[1].split("; ")
    assert of_the_given.endswith("no more memory and no slowdown past 10% in 2 given cases")
    assert words in of_the_variations
    older = replace(comparison, search=comparison.search.replace(has_judged_the_given=False))
    assert "given case" not in conclusion(older)[1]
    caveat = "This search did not measure the memory of variations."
    assert [caveat in coverage(own) for own in (comparison, older)] == [False, True]


@pytest.mark.parametrize(("noise", "least", "most"), [(0.002, 11, 11), (0.05, 18, 30), (0.2, 50, 110)])
def test_the_slowdown_that_the_screen_sees_follows_its_noise_and_not_the_heads_gains(noise, least, most):
    chance = random.Random(1)
    screen = KnownScreen(lambda *_: None)
    screen.look = lambda call: Look("compared", seconds=1e-6, slowdown=chance.gauss(-(call.elements % 3), noise))
    _, causes = search(screen)
    assert least <= visible_slowdown_percent(causes.screening, 10, 600) <= most
    assert visible_slowdown_percent(causes.screening, 10, -1) is None


def test_a_variation_is_left_out_past_the_bound_that_narrows_its_gaps():
    given = call_of("torch.relu", (8, 8, 8), strides=(1024, 32, 2))
    screening = search(KnownScreen(lambda *_: None), given=given)[1].screening
    sizes = [own for own in screening.changes_for(given) if own.aspect == "scale"]
    largest = max((Variation(given, (own,)) for own in sizes), key=lambda own: own.call.elements)
    assert 2**24 < stored_elements(largest.call.tensors[0]) <= 2**25
    assert screening.look_within_bounds(largest).fate == "too large"


def test_given_cases_and_variations_are_confirmed_and_reported_together(monkeypatch, tmp_path):
    given = numbered_cases(3, threshold_percent=10)
    _, slow, wrong = given.cases

    def truth(case, cell):
        return 2e-3 if cell.build and (case.id == slow.id or "relu" in case.label) else 1e-3

    simulate_the_confirming_run(monkeypatch, truth, 0.005, lambda case: "wrong" * (case.id == wrong.id))
    calls = call_of("torch.mm", (4, 4), (4, 4)), call_of("torch.relu", (4,))
    worst = WorstSize(shapes=[(4096, 2)], base_seconds=1e-5, speedup=0.0008)
    suspects = [Suspect("slower", Variation(call), Look("compared"), worst=worst) for call in calls]
    symptoms = zip(("slower", "slower", "wrong"), given.cases, strict=True)
    of_the_given = [GivenSuspect(symptom, case, case.variants[0].name) for symptom, case in symptoms]
    experiment = for_screening(given, [1])
    looks = GivenLooks(of_the_given, Counter(), rows_of(given))
    confirmed = confirming.confirm(experiment, suspects, None, tmp_path / "suspects", looks)
    assert (confirmed.dropped, confirmed.undecided) == (2, [])
    assert {(own.label, own.code) for own in confirmed.findings if own.is_given} == {("", "")}

    found = Search(seed=0, seconds=1, command="runner explore", coverage=(), findings=confirmed.findings)
    folder = RunFolder.create(tmp_path / "run", experiment.replace(matrices=confirmed.matrices, search=found))
    with folder.appending() as store:
        for record in (*confirmed.records, EndRecord(reason="settled", budget_seconds=0)):
            store(record)
    publish(folder)
    report = report_of(folder.path)
    findings, rows = report["search"]["findings"], report["rows"]
    assert [own["label"] for own in findings] == [wrong.label, "relu of float32 [4]: as given", slow.label]
    assert [rows[own["row"]]["label"] for own in findings] == [own["label"] for own in findings]
    assert [rows[own["row"]]["verdict"] for own in findings[1:]] == ["slower", "slower"]
    assert findings[1]["worst"]["speedup"] == 0.0008
    markdown = (folder.path / "speedup.md").read_text()
    assert "with x of 4096×2, the screen saw it take 1,250 times as long" in markdown
    assert "***" not in markdown


@pytest.mark.parametrize(
    ("shape", "strides", "new_shape", "new_strides"),
    [
        ((1, 64, 4), (1, 1, 0), (1, 9, 7), (1, 1, 0)),
        ((4, 6), (10, 1), (5, 20), (24, 1)),
        ((4, 6), (3, 24), (10, 2), (3, 60)),
        ((2, 8, 3), (10, 1, 1), (2, 20, 5), (24, 1, 1)),
        ((2, 3, 4), (4, 0, 1), (5, 6, 7), (7, 0, 1)),
    ],
    ids=["length 1", "gap", "steps", "window", "zero"],
)
def test_strides_keep_their_structure_at_another_size(shape, strides, new_shape, new_strides):
    tensor = Tensor(shape=shape, dtype="float32", strides=strides, offset=5)
    assert with_shape(tensor, shape) == tensor
    assert with_shape(tensor, new_shape) == tensor.replace(shape=new_shape, strides=new_strides)


def test_the_storage_behind_a_view_is_bounded():
    column = Tensor(shape=(1000,), dtype="float32", strides=(10**6,), offset=10**8 + 3)
    bounded = with_shape(column, column.shape)
    assert (bounded.strides, bounded.offset % 64) == ((2,), 3)
    assert stored_elements(bounded) < 3000


def test_only_a_change_of_layout_replaces_the_given_strides():
    call = call_of("torch.relu", (1, 64, 4), strides=(1, 1, 0), view="expanded")
    for change in (*changes_of(call, ties_of(call, lambda call: True), [4], 2**20), *form_changes(call)):
        first_and_last = change.apply(call).tensors[0].strides[::2]
        assert first_and_last == (() if change.aspect == "layout" else (1, 0)), change.words


@pytest.mark.parametrize("is_defined", [True, False])
def test_an_overlap_counts_only_where_the_base_gives_the_plain_result(is_defined):
    screen = KnownScreen(lambda call, x, _: call.output == "in place" and call.overlap == "same" and {"wrong": 1})
    screen.accepts = lambda call: is_defined or not (call.asserts_its_form and call.overlap)
    suspects, _ = search(screen, given=call_of("torch.Tensor.add", (8, 8), (8, 8)))
    assert len(suspects) == is_defined
    assert any(call.overlap for call in screen.seen) is is_defined
    for suspect in suspects:
        assert whole_code(suspect.variation.call, "cpu").endswith("\ny = x\nx.add_(y)")


@pytest.mark.parametrize("function", ["torch.Tensor.add_", "torch.ops.aten.add_.Tensor", "torch.Tensor.__ior__"])
def test_a_call_that_works_in_place_gets_no_other_output(function):
    assert {change.target for change in form_changes(call_of(function, (4,), (4,)))} == {"overlap"}


def test_a_slowdown_is_followed_to_its_worst_size():
    def symptoms(call, x, process):
        rows, columns = x.shape
        return x.view == "offset" and columns > 0 and {"slower": math.log(7 + rows / columns)}

    suspects, causes = search(KnownScreen(symptoms), given=call_of("torch.relu", (16, 64)))
    (simplest,) = (own for own in suspects if own.variation.words == "x offset")
    worst = find_worst_size(causes, simplest)
    # With more rows, a call would take the head seconds.
    assert worst.shapes == ((2**18, 1),)
    assert worst.speedup < 1e-3


def test_a_slowdown_that_is_alike_at_all_sizes_has_no_worst_one():
    (suspect,), causes = search(KnownScreen(lambda call, x, _: x.view == "offset" and {"slower": 1}))
    assert find_worst_size(causes, suspect) is None


def test_an_internal_operator_that_accepts_any_sizes_keeps_equal_ones_equal():
    tensors = [Tensor(shape=shape, dtype="float32") for shape in ((3, 2, 4), (2,), (2,))]
    ties = ties_of(Call(function="torch.native_batch_norm", arguments=(), tensors=tensors), lambda call: True)
    assert [set(tie.places) for tie in ties if tie.length == 2] == [{(0, 1), (1, 0), (2, 0)}]
