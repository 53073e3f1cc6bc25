"""Which repository a checkout's work goes to, whatever its remotes are called."""

import contextlib
from typing import NamedTuple

from runner.services.checkout import Remote, UserCheckout
from runner.services.git import GitError

# By the package that each has at its top.
OFFICIAL_URLS = {
    "torch": "https://github.com/pytorch/pytorch.git",
    "torchvision": "https://github.com/pytorch/vision.git",
}


class Remotes(NamedTuple):
    # Where main, the nightlies and the PRs are.
    upstream: Remote
    # The checkout's other remotes, such as the user's fork.
    others: tuple[Remote, ...] = ()
    # PyTorch's own repository, where `upstream` is a copy of it that may be behind.
    official: Remote | None = None

    @property
    def all(self) -> list[Remote]:
        return [self.upstream, *self.others, *filter(None, [self.official])]


def remotes_of(checkout: UserCheckout) -> Remotes:
    """A checkout without a remote, or one that is gone, is its own upstream."""
    listed: list[Remote] = []
    official = None
    with contextlib.suppress(GitError):
        listed = checkout.remotes
        if package := checkout.git("ls-tree", "-d", "--name-only", "HEAD", *OFFICIAL_URLS).partition("\n")[0]:
            official = checkout.remote_at(OFFICIAL_URLS[package])
    upstream = listed[0] if listed else Remote("", str(checkout.path), None)
    if official:
        is_a_fork = upstream.github and (upstream.name != "upstream" or len(listed) == 1)
        upstream = next(filter(official.is_same, listed), official if is_a_fork else upstream)
    others = tuple(remote for remote in listed if not upstream.is_same(remote))
    return Remotes(upstream, others, None if official and official.is_same(upstream) else official)
