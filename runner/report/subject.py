"""What was measured, in terms that a reader can look up: the branch and commit, what was left out, and the threads."""

from collections.abc import Callable, Iterator, Mapping

from runner.analysis.comparison import BuildSummary, Comparison, Diff
from runner.analysis.diffs import DIFF_MASK
from runner.errors import listing
from runner.model.build import FOR_ANOTHER_DEVICE, LEFT_OUT_ON_REQUEST, ONLY_COMMENTS
from runner.text import count, short_path

# Each format quotes a name in its own way.
_Quote = Callable[[str], str]
_Link = Callable[[str, str], str]
_MOST_REASONS, _MOST_PATHS = 5, 8
_DEVICES = {"cpu": " on the CPU", "cuda": " on the GPU"}


def _unlinked(text: str, url: str) -> str:
    return text


def sentences(comparison: Comparison, quote: _Quote = str, link: _Link = _unlinked) -> list[str]:
    """But for what the user has left out, which `left_out_on_request` gives for more emphasis."""
    sources = [_source(build, quote, link) for build in comparison.builds]
    left_out = [text for build in comparison.builds for text in _left_out(build, quote)]
    return [text for text in (*sources, *left_out, _conditions(comparison)) if text]


def left_out_on_request(comparison: Comparison, quote: _Quote = str) -> list[str]:
    return [
        f"This is not the whole change: {quote(build.name)} was measured without {_paths(paths, quote)}, "
        f"{LEFT_OUT_ON_REQUEST}."
        for build in comparison.builds
        if (paths := build.left_out_on_request)
    ]


def _source(build: BuildSummary, quote: _Quote, link: _Link) -> str:
    name = quote(build.name)
    if build.edited is None or not build.commit:
        if build.diff and not build.commit and build.diff.has_changes:
            return f"{name} is a local change on top of {quote(build.diff.parent[:10])}."
        return ""
    commit = quote(build.commit[:10])
    commit = link(commit, build.commit_url) if build.commit_url else f"the local commit {commit}"
    place = f"the branch {quote(build.branch)} at {commit}" if build.branch else f"a checkout of {commit}"
    return f"{name} is {place}, with uncommitted edits." if build.edited else f"{name} is {place}."


def _left_out(build: BuildSummary, quote: _Quote) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for path, reason in build.left_out.items():
        if reason != LEFT_OUT_ON_REQUEST:
            by_reason.setdefault(reason, []).append(path)
    for reason, paths in list(by_reason.items())[:_MOST_REASONS]:
        # A run folder can come from a stranger.
        words = reason if reason in (FOR_ANOTHER_DEVICE, ONLY_COMMENTS) else quote(reason)
        yield f"Left out of {quote(build.name)}, as {words}: {_paths(paths, quote)}."


def _paths(paths: list[str], quote: _Quote) -> str:
    return listing((quote(short_path(path)) for path in sorted(paths)), _MOST_PATHS)


def _conditions(comparison: Comparison) -> str:
    if not (threads := sorted({time.threads for time in comparison.times})):
        return ""
    *fewer, most = threads
    words = f"{listing(fewer)} and {count(most, 'thread')}" if fewer else count(most, "thread")
    return f"Measured{_DEVICES.get(comparison.device or '', '')} with {words}."


def for_readers(command: str, comparison: Comparison, others: Mapping[str, str] | None = None) -> str:
    """With each diff under the name that the page gives it. `others` has specs for those that it does not hold."""
    for diff in filter(None, (build.diff for build in comparison.builds)):
        own = f"patch:{diff.name}" if diff.text else diff.parent
        command = command.replace(f"patch:{diff.file}", (others or {}).get(diff.name, own))
    return command


def about_the_diff(diff: Diff, quote: _Quote = str) -> list[str]:
    remarks = []
    if diff.omitted:
        names = _paths(list(diff.omitted), quote)
        remarks.append(f"The diff omits what is not plain source code that the build uses: {names}.")
    if diff.masked:
        remarks.append(
            f"{quote(DIFF_MASK)} stands for what looked like a secret, so there it is not what was measured."
        )
    return remarks


def about_other_files(comparison: Comparison, quote: _Quote = str) -> list[str]:
    """Those that the command needs, and that are only named."""
    names = dict.fromkeys(name for own in comparison.code for name, text in own.files.items() if text is None)
    if not names:
        return []
    return [f"The run also used {listing(map(quote, names), _MOST_PATHS)}, which this report does not hold."]
