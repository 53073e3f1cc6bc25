"""The log of a branch whose subjects start with dates, as those of PyTorch's `nightly` do."""

import re
from collections.abc import Sequence

from runner.console import notice
from runner.scratch import cache_dir, scratch_dir, write_atomically
from runner.services.checkout import Remote
from runner.services.clone import Clone
from runner.services.git import GitError, git


def recent_log(
    clone: Clone, remotes: Sequence[Remote], branch: str, depth: int, reaching: str
) -> tuple[str, Remote | None]:
    """Of the first copy that reaches the date, or else of the newest. The remote is the one that has reached it."""
    logs = []
    for checkout in clone.checkouts:
        for log in checkout.logs_of(branch, depth):
            is_whole = not checkout.boundary or len(log.splitlines()) == depth
            if reaching and _last_date(log) >= reaching and is_whole:
                return log, None
            logs.append(log)
    memo, errors = cache_dir("indexes") / f"{clone.name}.{branch}", []
    for remote in remotes:
        try:
            log = _fetch_log(clone, remote, branch, depth)
        except GitError as error:
            errors.append(error)
            continue
        if _last_date(log) >= reaching:
            write_atomically(memo, log.encode())
            return log, remote
        logs.append(log)
    if errors and memo.exists():
        logs.append(memo.read_text("utf-8"))
    newest = max(logs, key=_last_date, default="")
    if errors and not newest:
        raise errors[0]
    if errors and _last_date(newest) < reaching:
        notice(f"The branch {branch} is known only up to {_last_date(newest)}, because {errors[0].cause}")
    return newest, None


def _fetch_log(clone: Clone, remote: Remote, branch: str, depth: int) -> str:
    """This costs kilobytes. It is kept out of the clone, whose history it would cut."""
    with scratch_dir() as scratch:
        git(scratch, "init", "--quiet", "--bare")
        options = ["--filter=tree:0", f"--depth={depth}"]
        clone.fetch(remote, [f"refs/heads/{branch}"], options, f"the branch {branch}", is_routine=True, into=scratch)
        return git(scratch, "log", "--no-show-signature", "--format=%H %s", "FETCH_HEAD")


def _last_date(log: str) -> str:
    return max(re.findall(r"(?m)^\w+ (\d{4}-\d\d-\d\d)", log), default="")
