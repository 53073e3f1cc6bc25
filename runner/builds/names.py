"""The sides' default names where they have one torch, and differ in what is installed beside it."""

from collections.abc import Sequence

from runner.builds.extras import Extras
from runner.builds.libraries.sides import Additions
from runner.builds.packages import WithVision
from runner.model.build import Library, Source


def names_by_packages(found: Sequence[WithVision], additions: Sequence[Additions]) -> list[str]:
    """Empty for a side that is better named by its torch."""
    if len({pinned.pinned_spec for pinned, _ in found}) > 1:
        return [""] * len(found)
    chosen = [_chosen(own) for own in additions]
    differing = sorted({name for own in chosen for name in own if any(o.get(name) != own[name] for o in chosen)})
    libraries = [library for own in additions for library in own.libraries]
    return [", ".join(filter(None, (_label(name, side, libraries) for name in differing))) for side in found]


def _chosen(additions: Additions) -> dict[str, object]:
    extras = Extras.parse(additions.texts)
    versions = {name: wanted.specifier for name, wanted in extras.requirements.items() if wanted.specifier}
    return {**versions, **({"torchvision": extras.vision_ref} if extras.vision_ref else {}), **additions.entries}


def _label(name: str, side: WithVision, all_libraries: list[Library]) -> str:
    (pinned, vision), recipe = side, side[0].recipe
    if recipe is None:
        return ""
    if library := next((library for library in pinned.libraries if library.name == name), None):
        is_ambiguous = any(o.label == library.label and o.content != library.content for o in all_libraries)
        return f"{library.label}+{library.content[:7]}" if is_ambiguous else library.label
    if name == "torchvision" and vision:
        return f"{name}@{vision[:7]}" if isinstance(recipe.torchvision, Source) else f"{name}=={vision}"
    return next((text for text in (*recipe.locked, *recipe.packages) if text.lower().startswith(f"{name}==")), "")
