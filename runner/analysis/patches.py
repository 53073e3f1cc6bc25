"""What a report says of builds that are a wheel with a patch."""

from collections.abc import Sequence
from typing import Any

from runner.analysis.comparison import Comparison
from runner.errors import listing
from runner.model.build import Build
from runner.model.facts import BuildFacts
from runner.text import short_path

# With the wheel's own GCC nearly all functions come out equal, and with another hardly any.
_CLOSE_SHARE = 0.8


def summary(build: Build, facts: BuildFacts | None) -> dict[str, Any] | None:
    overlay, recompiled = build.overlay, build.recompiled
    if not (overlay or recompiled):
        return None
    live = facts.patch.model_dump() if facts and facts.patch else {}
    proved = ("compiler", "wheel_compiler", "functions", "functions_of_equal_size", "replaced")
    return {
        "laid_over": sorted(overlay.files) if overlay else [],
        "removed": list(overlay.removed) if overlay else [],
        "recompiled": list(recompiled.files) if recompiled else [],
        **{name: live.get(name) for name in proved},
    }


def carried_remark(comparison: Comparison, head: str) -> str:
    onto = next((build.carried_onto for build in comparison.builds if build.name == head), None)
    return f"only its own change, carried onto {onto}" if onto else ""


def recompiled_summary(comparison: Comparison) -> list[str]:
    proved = [build for build in comparison.builds if build.patch and build.patch["compiler"]]
    if not proved:
        return []
    patch = proved[0].patch or {}
    where = "on both sides" if len(proved) == 2 == len(comparison.builds) else f"in {listing(b.name for b in proved)}"
    files = listing(map(short_path, patch["recompiled"]), 30)
    text = f"Recompiled {where} with {patch['compiler']} (the wheel: {patch['wheel_compiler']}): {files}."
    if total := patch["functions"]:
        equal = patch["functions_of_equal_size"]
        text += f" From the unchanged source, {equal:,} of {total:,} functions are exactly as large as the wheel's."
    return [f"{text} Every worker proved that it uses the recompiled code."]


def warnings(builds: Sequence[Build], all_facts: Sequence[BuildFacts | None]) -> list[str]:
    found = []
    for position, (build, facts) in enumerate(zip(builds, all_facts, strict=True)):
        live = facts.patch if facts and build.recipe else None
        found += [*build.notes, *(live.notes if live else ())]
        if position and build.reason and build.recipe and not build.recipe.torch_source:
            found.append(f"{build.name} changes nothing that is in the wheel, so it was measured as that wheel.")
        caveat = "Both sides are alike, but the speed-up in a released wheel may be another."
        if live and live.compiler.partition(".")[0] != live.wheel_compiler.partition(".")[0]:
            cause = f"The wheel's compiler ({live.wheel_compiler}) could not be had"
            found.append(f"{cause}, so {live.compiler} recompiled the files. {caveat}")
        elif live and live.functions_of_equal_size < _CLOSE_SHARE * live.functions:
            cause = "The unchanged files compile to other code than the wheel has"
            found.append(f"{cause}, so its flags or its source differ. {caveat}")
    return list(dict.fromkeys(found))
