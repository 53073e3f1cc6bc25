"""The kinds of build. Each knows how to parse, resolve and describe its specs, and whether they are trusted."""

from runner.builds.kinds import commit, diff, existing, merge_base, nightly, pull_request, release, wheel, worktree
from runner.builds.spec import Kind, Spec
from runner.errors import InputError
from runner.text import without_credentials

# The first that takes a text has it.
KINDS: list[Kind] = [
    *(release.Release(), nightly.Nightly(), commit.Sha(), pull_request.PullRequest(), merge_base.MergeBase()),
    *(diff.Diff(), worktree.Worktree(), commit.Ref(), existing.Image(), existing.Python(), wheel.Wheel()),
]


def parse_spec(typed: str) -> Spec:
    text = typed.strip()
    if spec := next(filter(None, (kind.parse(text) for kind in KINDS)), None):
        return spec
    hint = next(filter(None, (kind.hint(without_credentials(text)) for kind in KINDS)), "")
    forms = f"A spec is one of: {', '.join(kind.forms for kind in KINDS)}."
    raise InputError(f"'{without_credentials(text)}' is not a build spec.", f"{hint} {forms}".strip())
