"""What `--with` and a matrix's `requires` ask for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from runner.builds.spec import check_ref
from runner.errors import InputError
from runner.model.matrix import COMPILER
from runner.text import without_credentials


@dataclass
class Extras:
    requirements: dict[str, Requirement] = field(default_factory=dict)
    vision_ref: str = ""
    compiler: bool = False

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Extras":
        """A later entry for a package replaces an earlier one, unless it adds nothing."""
        extras = cls()
        for text in map(str.strip, texts):
            if text == COMPILER:
                extras.compiler = True
            elif match := re.fullmatch(r"torchvision\s*@\s*(\S*)", text):
                extras.vision_ref = check_ref(without_credentials(match[1]))
            else:
                requirement = _requirement(text)
                name = canonicalize_name(requirement.name)
                if requirement.specifier or name not in extras.requirements:
                    extras.requirements[name] = requirement
        return extras

    @property
    def needs_matching_vision(self) -> bool:
        asked = self.requirements.get("torchvision")
        return asked is not None and not self.vision_ref and not is_pinned(asked)


def _requirement(text: str) -> Requirement:
    remedy = "Write it as in pillow-simd, torchvision==0.16.0 or torchvision@SHA."
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"'{without_credentials(text)}' is not a requirement.", remedy) from None
    if requirement.url:
        raise InputError(f"{requirement.name} must come from the package index, not from a URL.", remedy)
    if canonicalize_name(requirement.name) == "torch":
        raise InputError(f"'{text}' would replace the torch that is to be measured.", "Give it as the spec.")
    return requirement


def is_pinned(requirement: Requirement) -> bool:
    return any(clause.operator in ("==", "===") for clause in requirement.specifier)
