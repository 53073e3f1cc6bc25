"""Checkouts as PyTorch's contributors have them, made from the miniature repository or from the real one.

Their remotes have GitHub's URLs. `insteadOf` in each checkout's own config leads those to folders of the test.
"""

from support.command import write
from support.git import Repo

UPSTREAM_URL = "https://github.com/pytorch/pytorch.git"
FORK_URL = "git@github.com:contributor/pytorch.git"
# A kind is any of these words, joined by +.
#   strict    rebased on viable/strict, which is newer than the nightly. Each remote-tracking main is older than both
#   behind    branched off before the nightly, whose commit it lacks
#   fork      the only remote is a fork, with a stale main and a stale branch `nightly`
#   blobless, treeless, shallow
KINDS = ("strict", "strict+fork", "strict+blobless", "strict+treeless", "strict+shallow", "behind")
_CLONE_OPTIONS = {"blobless": "--filter=blob:none", "treeless": "--filter=tree:0", "shallow": "--depth=1"}
# Other people's work. No wheel can be patched with it, so it costs the full compile if it is taken for the user's.
THEIR_FILE = "c10/core/SomebodyElses.cpp"


class Project:
    """Gives `upstream` this line of commits by other people: stale, behind, nightly, strict, tip.

    `publish_nightly()` is called while main is at `nightly`, whose files are those that `upstream` came with.
    """

    def __init__(self, upstream, folder, publish_nightly):
        self.upstream = upstream
        self.stale = self.commit_of_another("int stale;\n")
        upstream.cut_nightly("2026-01-01")
        self.fork = Repo(folder / "fork")
        self.fork.git("config", "core.bare", "true")
        self.fork.git("fetch", f"file://{upstream.path}", "main:main", "nightly:nightly")
        self.behind = self.commit_of_another("int behind;\n")
        upstream.git("branch", "behind")
        self.nightly = self.commit_of_another(None)
        publish_nightly()
        self.strict = self.commit_of_another("int strict;\n")
        upstream.git("branch", "viable/strict")
        self.tip = self.commit_of_another("int tip;\n")

    def commit_of_another(self, text):
        if text is None:
            self.upstream.git("rm", THEIR_FILE)
        else:
            self.upstream.git("add", write(self.upstream.path / THEIR_FILE, text))
        self.upstream.git("commit", "--author=Somebody Else <else@example.invalid>", "--message=Other work")
        return self.upstream.git("rev-parse", "HEAD")

    def clone(self, path, words, *options):
        """Of the fork as it is now. Unless it is of the kind `fork`, its remote then becomes `upstream`."""
        name, url = ("origin", FORK_URL) if "fork" in words else ("upstream", UPSTREAM_URL)
        options = [*options, *(option for word, option in _CLONE_OPTIONS.items() if word in words)]
        self.fork.git("clone", f"--origin={name}", *options, f"file://{self.fork.path}", path)
        checkout = Repo(path)
        checkout.git("config", "maintenance.auto", "false")
        checkout.git("config", f"url.file://{self.upstream.path}.insteadOf", UPSTREAM_URL)
        checkout.git("config", f"url.file://{self.fork.path}.insteadOf", FORK_URL)
        checkout.git("remote", "set-url", name, url)
        return checkout

    def checkout(self, path, kind, committed=None, uncommitted=None):
        """On the branch `topic`. The files are given as for `Repo.commit`. `start` is where the branch leaves main."""
        words = set(kind.split("+"))
        assert words <= {"strict", "behind", "fork", *_CLONE_OPTIONS}, kind
        checkout = self.clone(path, words)
        remote = UPSTREAM_URL if "fork" in words else "upstream"
        branch = "behind" if "behind" in words else "viable/strict"
        checkout.git("fetch", *(["--depth=1"] if "shallow" in words else []), remote, branch)
        checkout.git("checkout", "-b", "topic", "FETCH_HEAD")
        checkout.start = checkout.git("rev-parse", "HEAD")
        if committed:
            checkout.commit(committed, "Make it faster")
        for name, text in (uncommitted or {}).items():
            write(path / name, text)
        return checkout


def state_of(checkout):
    """Equal before and after, if nothing has been written to the checkout or to its .git."""
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in checkout.path.rglob("*")}
