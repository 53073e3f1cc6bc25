"""From what each build saw a program time to its cases. A timing is paired only with itself."""

from collections.abc import Iterator, Sequence
from typing import Any

from runner.cases.filters import Filter
from runner.cases.ids import CaseIds
from runner.cases.program.clocks import remarks_on_clocks
from runner.cases.program.loops import MOST_SECONDS_OF_AN_ENCLOSING_CALL, Listing, loops_to_replay, repetition_of
from runner.cases.program.names import Row, named_rows
from runner.cases.program.siblings import Candidate, families_of
from runner.errors import InputError, listing
from runner.model.experiment import Options
from runner.model.matrix import REFERENCE_VARIANT, SOLE_VARIANT, ListedCase, Matrix
from runner.model.program import Effect, Sighting, Timing
from runner.model.values import canonical
from runner.text import count, one_line

_ONCE = "once"
_END_LABEL = "(the rest of the program)"
_EFFECTS: tuple[Effect, ...] = ("", "stays", "changes", "loops", "encloses")
_MOST_NOTES_OF_A_KIND = 5
_WHAT_COUNTS = (
    "The runner finds Timer, timeit, do_bench, %timeit and the difference between two readings of a clock, "
    "in the script's own process."
)


def with_rows(matrix: Matrix, listings: Sequence[Listing], options: Options, differ_only_in_code: bool) -> Matrix:
    """With all its cases, before --only. The last is false if a setting of the builds may change what any code does."""
    program, seen = matrix.program, dict[str, list[Sighting]]()
    assert program
    for sighting in (sighting for own in listings for sighting in own.sightings.values()):
        seen.setdefault(sighting.key, []).append(sighting)
    effects = {key: max((s.effect for s in all_of), key=_EFFECTS.index) for key, all_of in seen.items()}
    lost, notes = remarks_on_clocks(matrix)
    lost.update(item for own in listings for item in own.ending.lost.items())
    notes += [f"The clock at {line} gives no row: {why}." for line, why in lost.items()]
    wanted, dropped = _wanted(seen, effects, listings, program.kind, notes)
    if not wanted:
        raise _nothing_timed(matrix, listings, [*program.notes, *notes])
    ids, cases, unchecked = CaseIds(matrix.name), dict[tuple[str, int], ListedCase](), []
    candidates = []
    for row in named_rows(wanted, program.kind):
        is_reference = differ_only_in_code and _runs_the_same_other_packages(row.sighting.key, listings)
        repetition = repetition_of(row.sighting.key, listings)
        unchecked += [row.sighting.line] * repetition.is_too_long_to_check
        counts = dict.fromkeys(str(own.ending.passes.get(row.sighting.key, "")) for own in listings)
        for threads in options.threads or (row.sighting.threads,):
            case = ListedCase(
                id=ids.of(row.values, threads),
                values=row.values,
                threads=threads,
                label=row.label + f" ×{'/'.join(filter(None, counts))}" * repetition.is_whole,
                variants=(_ONCE if repetition.is_once else REFERENCE_VARIANT if is_reference else SOLE_VARIANT,),
                timing=_timing(row, listings).replace(passes=repetition.passes, is_whole=repetition.is_whole),
            )
            is_new = cases.setdefault((row.label, threads), case) is case
            if is_new and program.kind == "script" and effects[row.sighting.key] != "encloses":
                candidates.append(Candidate(case, row.sighting))
    if unchecked:
        lines = listing(dict.fromkeys(unchecked), 5)
        notes.append(f"The loop at {lines} is too long for its results to be compared at its end. Earlier ones are.")
    if lines := listing(loops_to_replay(listings)[1], 5):
        notes.append(f"The loop at {lines} is too long to be repeated for what follows, which sees its first pass.")
    notes += _first_few(list(_other_differences(wanted, listings)))
    families = families_of(candidates)
    listed = [case.replace(family=families.get(case.id, 0)) for case in cases.values()]
    listed += _end_case(listings, ids, listed[0].threads)
    plain, used = matrix.variants[0], {case.variants[0] for case in listed}
    further = plain.replace(name=_ONCE, once=True), plain.replace(name=REFERENCE_VARIANT, reference=True)
    return matrix.replace(
        cases=listed,
        axes=_axes_of(listed),
        threads=sorted({case.threads for case in listed}),
        variants=(*matrix.variants, *(variant for variant in further if variant.name in used)),
        program=program.replace(
            is_listed=True,
            dropped=dict.fromkeys((*program.dropped, *lost, *dropped)).keys(),
            effects={key: effect for key, effect in effects.items() if effect and program.kind != "operators"},
            notes=dict.fromkeys((*program.notes, *notes, *(n for own in listings for n in own.ending.notes))).keys(),
        ),
    )


def selected(matrices: Sequence[Matrix], options: Options) -> list[Matrix]:
    """A row that lacks an axis of --only is left out, unless it stands for a failure of a whole file."""
    wanted = Filter(options.only, matrices)

    def keeps(case: ListedCase, matrix: Matrix) -> bool:
        values = {**case.values, "threads": case.threads, "variant": case.variants[0]}
        if case.timing and not case.timing.stmt and any(case.timing.failures) and set(case.values) <= {"file"}:
            return wanted.keeps(case.values)
        return wanted.keeps_wholly(values)

    chosen = [matrix.replace(cases=[case for case in matrix.cases if keeps(case, matrix)]) for matrix in matrices]
    if not any(case.timing and case.timing.key for matrix in chosen for case in matrix.cases):
        raise InputError(f"No row fits all of --only {' --only '.join(options.only)}.", "Leave one of them out.")
    return list(map(_with_a_subject, chosen))


def _with_a_subject(matrix: Matrix) -> Matrix:
    """References give the scale for other rows. By themselves they are what the user asks about."""
    if any(case.variants != (REFERENCE_VARIANT,) for case in matrix.cases):
        return matrix
    return matrix.replace(cases=[case.replace(variants=(SOLE_VARIANT,)) for case in matrix.cases])


def _runs_the_same_other_packages(key: str, listings: Sequence[Listing]) -> bool:
    fingerprints = {own.sightings[key].other_packages if key in own.sightings else "" for own in listings}
    return len(fingerprints) == 1 and "" not in fingerprints


def _wanted(
    seen: dict[str, list[Sighting]],
    effects: dict[str, Effect],
    listings: Sequence[Listing],
    kind: str,
    notes: list[str],
) -> tuple[list[Sighting], list[str]]:
    """The timings that get a row, and the lines of those that no row stands for."""
    dropped = []
    crowded, groups, wanted, caught = {g for own in listings for g in own.ending.crowded}, set[str](), [], []
    measured = {_work_of(first) for first, *_ in seen.values() if not first.warms_up}
    for key, (first, *others) in seen.items():
        if first.warms_up and _work_of(first) in measured and not any(own.error for own in seen[key]):
            continue
        is_handled = all(s.error and s.error not in (own.ending.error for own in listings) for s in (first, *others))
        if effects[key] == "encloses" and (first.seconds or 0) > MOST_SECONDS_OF_AN_ENCLOSING_CALL:
            notes.append(
                f"The clock at {first.line} gives no row: it encloses timers or long timings, which have theirs."
            )
            dropped.append(first.line)
        elif kind == "script" and is_handled and len(others) + 1 == len(listings):
            caught.append(f"A timing raises in every build, and the script goes on without it: {first.error}.")
            dropped.append(first.line)
        elif first.group not in groups:
            wanted.append(first)
            if first.group in crowded:
                groups.add(first.group)
                notes.append(f"{first.line} times many inputs of one form, and only the first of them is measured.")
                dropped.append(first.line)
    notes += _first_few(list(dict.fromkeys(caught)))
    return wanted, dropped


def _work_of(sighting: Sighting) -> str:
    """Equal for a timing and for the warm-up that a script makes with the same helper."""
    shown = sighting.stmt, sighting.values, sighting.labels, sighting.arguments, sighting.threads
    return canonical([*shown, next(iter(sighting.form.items()), None)])


def _timing(row: Row, listings: Sequence[Listing]) -> Timing:
    first, failures = row.sighting, []
    for own in listings:
        if (found := own.sightings.get(first.key)) is None:
            failures.append(own.ending.error or f"{first.line}: this build takes another path, and never times this")
        elif found.threads != first.threads:
            difference = f"it has {count(found.threads, 'thread')} here, and {first.threads} in the other build"
            failures.append(f"{first.line}: this build times something else: {difference}")
        else:
            failures.append(found.error)
    shown = [one_line(failure, 600) for failure in failures] if any(failures) else []
    return Timing(failures=tuple(shown), **{name: value for name, value in first if name in Timing.model_fields})


def _end_case(listings: Sequence[Listing], ids: CaseIds, threads: int) -> list[ListedCase]:
    """Nobody knows what it would have timed after an error, so that must not pass."""
    timing = Timing(key="", failures=tuple(one_line(own.ending.error, 600) for own in listings))
    key = ids.of({"": _END_LABEL}, threads)
    case = ListedCase(id=key, values={}, threads=threads, label=_END_LABEL, variants=(SOLE_VARIANT,), timing=timing)
    return [case] * any(timing.failures)


def _other_differences(wanted: Sequence[Sighting], listings: Sequence[Listing]) -> Iterator[str]:
    """A number or a function may well differ on purpose, as with a fallback for an older release."""
    said = set()
    for first, head in ((first, head) for first in wanted for head in listings[1:]):
        if (other := head.sightings.get(first.key)) and first.key in listings[0].sightings:
            one, two = {**first.others, **first.labels}, {**other.others, **other.labels}
            name = next((name for name in one if two.get(name, one[name]) != one[name]), None)
            if name and (first.line, name) not in said:
                said.add((first.line, name))
                sides = (
                    f"{one_line(one[name], 60)} on {listings[0].build} and {one_line(two[name], 60)} on {head.build}"
                )
                yield f"At {first.line} the sides may not time the same thing: `{name.removeprefix('fn.')}` is {sides}."


def _first_few(notes: list[str]) -> list[str]:
    rest = len(notes) - _MOST_NOTES_OF_A_KIND
    return notes[:_MOST_NOTES_OF_A_KIND] + [f"There are {rest} more like the last."] * (rest > 0)


def _axes_of(cases: Sequence[ListedCase]) -> dict[str, list[dict[str, Any]]]:
    axes: dict[str, dict[str, Any]] = {}
    for name, value in (item for case in cases for item in case.values.items()):
        axes.setdefault(name, {})[canonical(value)] = {name: value}
    return {name: list(choices.values()) for name, choices in axes.items()}


def _nothing_timed(matrix: Matrix, listings: Sequence[Listing], notes: list[str]) -> InputError:
    assert matrix.program
    if failed := next((own for own in listings if own.ending.error), None):
        cause = f"{matrix.file} fails on {failed.build} before it times anything: {one_line(failed.ending.error, 600)}"
        return InputError(cause, _remedy_for(failed.ending.error, matrix.program.device))
    if matrix.program.kind == "operators":
        cause = f"{matrix.file} has no case with the tag {listing(matrix.program.tags)} for {matrix.program.device}."
        return InputError(cause, " ".join(listings[0].ending.notes))
    is_a_suite = matrix.program.kind == "pytest_suite"
    remedy = "No test that was run calls the `benchmark` fixture or has that marker." if is_a_suite else _WHAT_COUNTS
    return InputError(f"{matrix.file} ran to its end, and timed nothing.", " ".join([remedy, *notes]))


def _remedy_for(error: str, device: str) -> str:
    if "ModuleNotFoundError" in error:
        return "The runner guesses no package's name. Add it with --with NAME, or a project with --with ./FOLDER."
    if "PermissionError" in error or "cannot be opened" in error:
        return "A script may write only to its own folder, since its times are stand-ins. Give it a relative path."
    if device == "cpu" and any(word in error for word in ("CUDA", "NVIDIA")):
        return "A script for the GPU needs --device cuda."
    return "Its arguments go at the end of the command, after --." if "it exited with" in error else ""
