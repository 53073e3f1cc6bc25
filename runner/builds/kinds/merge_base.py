"""`merge-base`: where the heads branched off."""

from collections.abc import Sequence

from runner.builds.kinds.commit import first_off_main
from runner.builds.refs import start_of_change
from runner.builds.spec import CommitKind, Resolution, Revision, Spec
from runner.console import notice
from runner.errors import InputError
from runner.model.build import PinnedTorch


class MergeBase(CommitKind):
    name = forms = "merge-base"
    follows_heads = True

    def parse(self, typed: str) -> Spec | None:
        return Spec(typed, self) if typed == self.name else None

    def check_place(self, position: int, specs: Sequence[Spec]) -> None:
        if position or len(specs) == 1:
            raise InputError("merge-base can only be the --base of a comparison.", "Give a commit instead.")
        if not all(head.kind.has_history for head in specs[1:]):
            raise InputError("merge-base needs heads that are commits.", "Use a SHA, git:REF, pr:N or worktree.")

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return pinned.pinned_spec if pinned.pinned_spec.startswith("nightly") else spec.text

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        repository = run.catalog.torch_repository
        if repository.is_mirror:  # they show whether its main can stand for PyTorch's
            _ = run.catalog.nightly_commits
        starts = [start_of_change(run.revision(head), repository) for head in dict.fromkeys(run.specs[1:])]
        points, notes = {point for point, _ in starts}, tuple(note for _, own in starts for note in own)
        if len(points) > 1:
            notice("The heads branched off at different commits, so merge-base is the last that all share.")
            notes = ()
        return Revision(spec, repository.git("merge-base", "--octopus", *sorted(points)), notes=notes)

    def line(self, revision: Revision, run: Resolution) -> str:
        return f"{self.name}:{first_off_main(revision.commit, run)}"
