"""The search's own logic, on a screen whose answers are known."""

import math

import pytest
from pydantic import ValidationError

from runner.analysis.samples import Samples
from runner.cases.calls.code import whole_code
from runner.cases.calls.matrix import matrix_of
from runner.cases.calls.sizes import grown_to, ties_of
from runner.cases.calls.variation import Variation
from runner.measure.schedule import Scheduler
from runner.measure.screen import Look, for_screening, is_the_heads_failure
from runner.model.call import Argument, Call, Tensor, Value
from runner.model.experiment import Options
from runner.model.matrix import Matrix
from runner.model.records import BuildRecord, ResumeRecord
from runner.store import journal
from runner.workflows.explore import confirming
from runner.workflows.explore.boundary import settle_size
from runner.workflows.explore.causes import Causes, Suspect
from runner.workflows.explore.confirming import label_of
from runner.workflows.explore.screening import Screening
from support.command import runner_here, write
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
        return Look("compared", symptoms, digest=self.digest(self.process), slowdown=symptoms.get("slower", 0))


def search(screen, seed=0, seconds=600):
    screening = Screening(screen, [[IMAGE]], [1, 4], seed)
    screening.run(seconds, lambda *progress: None)
    suspects = (causes := Causes(screen, screening, 600)).find()
    for suspect in suspects:
        settle_size(causes, suspect)
    return suspects, causes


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
    ("slowdowns", "noise", "runs", "found", "left_open"),
    [
        ([1], 0.005, [1], 0, 0),
        ([1], 0.09, [2, 3, 4], 0, 0),
        ([1.1], 0.5, [5], 0, 1),
        ([1.1, 9], 0.1, [1, 2], 1, 1),
    ],
)
def test_the_confirming_run_goes_on_while_an_open_timing_withholds_the_verdict(
    monkeypatch, tmp_path, slowdowns, noise, runs, found, left_open
):
    def truth(case, cell):
        return 0.1 * slowdowns[case.position] ** cell.build

    def measure(folder, backends, more_seconds=None, traces=True):
        budgets.append(more_seconds)
        with journal.appending(folder.journal) as store:
            samples = Samples(folder.records(), store)
            for number, build in enumerate(() if more_seconds else folder.experiment.builds):
                samples.add(BuildRecord(build=number, threads=1, startup_seconds=2, facts=facts_of(build)))
            if more_seconds:
                samples.add(ResumeRecord(budget_seconds=samples.spent_seconds + more_seconds))
            machine = SimulatedMachine(truth, Noise(offset=noise), len(budgets))
            Scheduler(folder.experiment, machine, samples, len(budgets)).run()

    budgets, calls = [], [call_of("torch.relu", (4 + at,)) for at in range(len(slowdowns))]
    monkeypatch.setattr(confirming, "measure", measure)
    experiment = for_screening(numbered_cases(1, threshold_percent=10), [1])
    suspects = [Suspect("slower", Variation(call), Look("compared")) for call in calls]
    confirmed = confirming.confirm(experiment, suspects, None, tmp_path / "suspects")
    assert len(budgets) in runs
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
