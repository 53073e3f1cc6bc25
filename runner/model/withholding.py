"""Takes the withheld values out of builds, experiments and records, and puts them back."""

from collections.abc import Callable, Mapping
from typing import Any

from runner.model.build import Build, Source
from runner.model.echoes import REFERENCE, Echoes
from runner.model.experiment import Experiment
from runner.model.harmless import HIDDEN, StandIn, is_harmless, split_arguments
from runner.model.matrix import ListedCase, Matrix
from runner.model.records import BuildRecord, FailureRecord, ProbeRecord, Record
from runner.model.search import Search

# Gets what a withheld value is, such as "the variable A", and the value or its stand-in. Gives what to put there.
Exchange = Callable[[str, str], str]
Rewrite = Callable[[str], str]


def exchanged_in_build(build: Build, exchange: Exchange) -> Build:
    build = build.replace(env=_exchanged(build.env, "the variable", exchange))
    if not build.recipe:
        return build
    compiled = {name: part for name, part in build.recipe if isinstance(part, Source)}
    sources = {name: own.replace(flags=_exchanged(own.flags, "the flag", exchange)) for name, own in compiled.items()}
    libraries = [own.replace(flags=_exchanged(own.flags, "the flag", exchange)) for own in build.libraries]
    return build.replace(recipe=build.recipe.replace(**sources, libraries=libraries))


def exchanged(experiment: Experiment, exchange: Exchange) -> Experiment:
    """Those of the command line. A matrix's `env` is part of its source, and stays wherever that does."""
    slurm = experiment.slurm
    if slurm:
        slurm = slurm.replace(parameters=_exchanged(slurm.parameters, "the Slurm option", exchange))
    return experiment.replace(
        builds=[exchanged_in_build(build, exchange) for build in experiment.builds],
        build_env=_exchanged(experiment.build_env, "the flag", exchange),
        matrices=[_exchanged_arguments(matrix, exchange) for matrix in experiment.matrices],
        slurm=slurm,
    )


def withheld_in(experiment: Experiment) -> list[str]:
    """Each value, or its stand-in."""
    found: list[str] = []

    def note(what: str, value: str) -> str:
        found.append(value)
        return value

    exchanged(experiment, note)
    return found


def given_to_the_builds(experiment: Experiment) -> list[str]:
    """The withheld values that a build or a program can repeat."""
    return withheld_in(experiment.replace(slurm=None))


def echoes_of(experiment: Experiment) -> Echoes:
    return Echoes(given_to_the_builds(experiment))


def with_stand_ins(experiment: Experiment, stand_in: StandIn = lambda value: HIDDEN) -> Experiment:
    """Also where a program has repeated a value. A reference stays as it is."""

    def once(value: str) -> str:
        return value if value == HIDDEN or REFERENCE.fullmatch(value) else stand_in(value)

    if echoes := Echoes(given_to_the_builds(experiment), stand_in):
        cases = (case for matrix in experiment.matrices for case in matrix.cases)
        # A timing's key is a plain hash of its loop variables.
        keys = {case.timing.key for case in cases if case.timing and repeats_a_value(case, echoes)}
        experiment = _with_listings(experiment, lambda text: once(text) if text in keys else echoes.masked(text))
    return exchanged(experiment, lambda what, value: once(value))


def with_values(experiment: Experiment, look_up: Exchange) -> Experiment:
    """The reverse of `with_stand_ins`, where those are references."""

    def restored(text: str) -> str:
        return REFERENCE.sub(lambda match: look_up("a row of the program", match[0]), text)

    if not any(map(REFERENCE.fullmatch, withheld_in(experiment))):
        return experiment
    return _with_listings(exchanged(experiment, look_up), restored)


def repeats_a_value(case: ListedCase, echoes: Echoes) -> bool:
    return bool(rewritten(case.values, echoes.masked) != case.values)


def rewritten(value: Any, rewrite: Rewrite) -> Any:
    """Every text in plain data. A number becomes a text only if that changes it."""
    if isinstance(value, dict):
        return {rewrite(name): rewritten(item, rewrite) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(rewritten(item, rewrite) for item in value)
    if value is None or isinstance(value, bool):
        return value
    text = rewrite(str(value))
    return value if text == str(value) else text


def rewritten_record(record: Record, message: Rewrite, fact: Rewrite) -> Record:
    """`message` is for what a case has caused to be said, and `fact` for what a build says of itself."""
    if isinstance(record, FailureRecord):
        return record.replace(cause=message(record.cause))
    if isinstance(record, ProbeRecord):
        cells = [cell.model_copy(update={"check_failure": message(cell.check_failure)}) for cell in record.cells]
        outputs = [check.model_copy(update={"note": message(check.note)}) for check in record.outputs]
        return record.replace(cells=cells, outputs=outputs)
    if isinstance(record, BuildRecord):
        facts = record.facts
        return record.replace(facts=facts.replace(location=fact(facts.location), config=fact(facts.config)))
    return record


def rewritten_search(search: Search, message: Rewrite) -> Search:
    return search.replace(gaps=rewritten(search.gaps, message))


def _exchanged(variables: Mapping[str, str], kind: str, exchange: Exchange) -> dict[str, str]:
    return {n: value if is_harmless(n, value) else exchange(f"{kind} {n}", value) for n, value in variables.items()}


def _exchanged_arguments(matrix: Matrix, exchange: Exchange) -> Matrix:
    if not (matrix.program and matrix.program.arguments):
        return matrix
    arguments = [
        start + (exchange(f"argument {number} of {matrix.file}", value) if value else "")
        for number, (start, value) in enumerate(split_arguments(matrix.program), 1)
    ]
    return matrix.replace(program=matrix.program.replace(arguments=arguments))


def _with_listings(experiment: Experiment, rewrite: Rewrite) -> Experiment:
    """All that comes from running a program."""
    options = experiment.options
    if any(matrix.program for matrix in experiment.matrices):
        options = options.replace(only=rewritten(options.only, rewrite))
    search = experiment.search and rewritten_search(experiment.search, rewrite)
    matrices = [_with_listing(matrix, rewrite) for matrix in experiment.matrices]
    return experiment.replace(matrices=matrices, options=options, search=search)


def _with_listing(matrix: Matrix, rewrite: Rewrite) -> Matrix:
    if not (program := matrix.program):
        return matrix
    cases = []
    for case in matrix.cases:
        timing = case.timing
        if timing:
            texts = {
                name: rewritten(own, rewrite)
                for name, own in timing
                if name not in ("line", "passes", "is_whole", "is_bare", "timer", "stack") and own
            }
            timing = timing.replace(**texts)
        cases.append(case.replace(values=rewritten(case.values, rewrite), label=rewrite(case.label), timing=timing))
    program = program.replace(
        notes=rewritten(program.notes, rewrite),
        seconds={rewrite(key): seconds for key, seconds in program.seconds.items()},
        effects={rewrite(key): effect for key, effect in program.effects.items()},
    )
    return matrix.replace(cases=cases, axes=rewritten(matrix.axes, rewrite), program=program)
