"""Gives the operators of `--op` their cases: OpInfo's samples, at sizes that are worth timing."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from runner.cases.calls.code import call_code, layout_words, tensor_name
from runner.cases.calls.matrix import matrix_of
from runner.cases.calls.sizes import grown_to, ties_of
from runner.console import Progress, notice
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.environments.replies import OperatorSamples
from runner.environments.worker import WorkerFailure
from runner.errors import InputError, listing, suggest
from runner.measure.processes.launcher import Group, WorkerLauncher, open_launcher
from runner.measure.screen import Screen, for_screening
from runner.measure.tracer import Tracer
from runner.model.call import Call
from runner.model.experiment import Experiment
from runner.model.matrix import OF_THE_CHANGE
from runner.text import count
from runner.worker.requests import ListSamples
from runner.workflows.change.aiming import Aim
from runner.workflows.change.choosing import choose_operators
from runner.workflows.change.edits import MOST_FILES, edits_of

# The elements of the largest input. The first at which the call runs, and gives no more than the most, is taken.
_SIZES, _MOST_OUTPUT_ELEMENTS = (2**18, 2**14, 2**10), 2**22
_CASES_OF_AN_OPERATOR, _SAMPLES_TO_TRY = 4, 8
_SECONDS_TO_LIST = 300


def with_cases(
    experiment: Experiment, environments: Sequence[Environment], backends: Backends, logs: Path
) -> Experiment:
    (matrix,) = experiment.matrices
    with (
        open_launcher(for_screening(experiment, [1]), environments, backends, logs) as launcher,
        contextlib.closing(Screen(launcher)) as screen,
    ):
        is_named = matrix.operators != (OF_THE_CHANGE,)
        calls, choice = (_named(launcher, screen, matrix.operators), []) if is_named else _chosen(launcher, screen)
    made = matrix_of({_label(call): call for call in calls}, matrix, experiment.options)
    return experiment.replace(matrices=[made.replace(choice=choice)])


def _named(launcher: WorkerLauncher, screen: Screen, names: Sequence[str]) -> list[Call]:
    calls = []
    with Progress(f"Making cases for {count(len(names), 'operator')}"):
        for name, found in zip(names, list(samples_of(launcher, names)), strict=True):
            if not found.samples:
                raise InputError(f"The base's OpInfo has no operator '{name}'.", suggest(name, found.known))
            most = max(1, _CASES_OF_AN_OPERATOR // len(found.samples))
            if not any(made := [timeable(screen, samples, most) for samples in found.samples]):
                cause = f"None of OpInfo's samples of '{name}' runs on larger tensors with random values."
                raise InputError(cause, "Give a call of your own, with --setup and --stmt.")
            if missing := made.count([]):
                notice(f"Warning: {missing} of the {len(made)} variants of '{name}' got no case.")
            calls += [call for own in made for call in own]
    return calls


def _chosen(launcher: WorkerLauncher, screen: Screen) -> tuple[list[Call], list[str]]:
    """Also says which operators they are of, and why."""
    remedy = "Say what to measure, with --script, --stmt, --matrix or --op."
    if len(launcher.builds) != 2 or not (edits := edits_of(launcher, 1)):
        raise InputError(f"The head has no change of 1 to {MOST_FILES} files of code to choose operators by.", remedy)
    choice, made = choose_operators(launcher, edits), dict[str, list[Call]]()
    with (
        contextlib.closing(Tracer(launcher, 1, [edit.path for edit in edits])) as tracer,
        Progress(f"Making cases for {listing(choice.reasons)}"),
    ):
        aim = Aim(tracer, launcher.experiment, choice.probes)
        for name, found in zip(choice.reasons, list(samples_of(launcher, [*choice.reasons])), strict=True):
            samples = [call for own in found.samples for call in own]
            calls = timeable(screen, samples, _CASES_OF_AN_OPERATOR, lambda call: len(aim.hits(call)))
            made[name] = aim.completed(calls, screen)
    if not any(made.values()):
        raise InputError(f"No case that can be timed could be made for {listing(made)}, which run the change.", remedy)
    chosen = "; ".join(f"{name}, as {reason}" for name, reason in choice.reasons.items() if made[name])
    without = [name for name in made if not made[name]]
    words = [f"Chosen for the change: {chosen}.", *[f"No case could be made for {listing(without)}."] * bool(without)]
    notice(text := " ".join([*words, *choice.remarks]))
    return [call for own in made.values() for call in own], [text]


def samples_of(launcher: WorkerLauncher, names: Sequence[str]) -> Iterator[OperatorSamples]:
    with launcher.workers(Group.of(launcher.experiment.cases[0]), [0]) as (worker,):
        for name in names:
            try:
                yield worker.ask(ListSamples(name), OperatorSamples, _SECONDS_TO_LIST)
            except WorkerFailure as failure:
                remedy = "OpInfo needs the packages expecttest and packaging in the base. --stmt needs neither."
                raise InputError(f"The samples of '{name}' cannot be listed: {failure.cause}", remedy) from None


def timeable(
    screen: Screen, samples: Sequence[Call], most: int, merit: Callable[[Call], int] = lambda call: 0
) -> list[Call]:
    """Of samples that differ in their arguments or their numbers of dimensions, and first of those with more merit."""
    kinds: dict[object, Call] = {}
    for call in sorted((call for call in samples if call.elements > 1), key=_oddness):
        kinds.setdefault((call_code(call), *(len(tensor.shape) for tensor in call.tensors)), call)
    found: list[Call] = []
    for call in sorted(kinds.values(), key=lambda call: -merit(call))[: most + _SAMPLES_TO_TRY]:
        ties = ties_of(call, screen.accepts) if len(found) < most and screen.accepts(call) else []
        for larger in (own for size in _SIZES for own in grown_to(size, call, ties)):
            if (elements := screen.output_elements(larger)) is not None and elements <= _MOST_OUTPUT_ELEMENTS:
                found.append(larger)
                break
    return found


def _oddness(call: Call) -> tuple[int, ...]:
    """Most samples are edge cases. The ordinary ones are full, contiguous and have several dimensions."""
    is_odd = any(tensor.elements < 2 or tensor.view or tensor.order for tensor in call.tensors)
    return is_odd, len(call.tensors[0].shape) < 2, 1 in call.tensors[0].shape[1:]


def _label(call: Call) -> str:
    forms = (
        f"{tensor_name(at)}: {own.dtype} {list(own.shape)} {layout_words(own)}".removesuffix(" contiguous")
        for at, own in enumerate(call.tensors)
    )
    return f"{call_code(call).removeprefix('torch.').removeprefix('nn.functional.')} with {', '.join(forms)}"
