import os
import subprocess
from urllib.parse import urlsplit

from support.command import write
from support.server import Reply, Server

_CONFIG = ("user.name=tests", "user.email=tests@example.invalid", "commit.gpgsign=false", "protocol.file.allow=always")


class Repo:
    def __init__(self, path):
        self.path = path
        if not path.exists():
            path.mkdir(parents=True)
            self.git("init", "--initial-branch=main")
            self.git("config", "uploadpack.allowFilter", "true")  # as on GitHub
            self.git("config", "maintenance.auto", "false")  # or it packs PyTorch's source beside a timed test

    def git(self, *words, stdin=None):
        command = ["git", *(word for setting in _CONFIG for word in ("-c", setting)), *map(str, words)]
        result = subprocess.run(command, cwd=self.path, input=stdin, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def commit(self, files=None, message="A change"):
        """A file whose text is None is deleted."""
        for name, text in (files or {}).items():
            if text is None:
                (self.path / name).unlink()
            else:
                write(self.path / name, text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def commit_aside(self, ref, parent, files):
        """A commit that only `ref` leads to, as a fork's PR is."""
        self.git("checkout", "--detach", parent)
        commit = self.commit(files, f"A change for {ref}")
        self.git("update-ref", ref, commit)
        self.git("checkout", "main")
        return commit

    def cut_nightly(self, date):
        """Puts main's tree on the branch `nightly` as PyTorch's CI does, and returns that commit."""
        main, previous = self.git("rev-parse", "main"), self.git("for-each-ref", "--format=%(objectname)", "**/nightly")
        parents = ["-p", previous] if previous else []
        commit = self.git("commit-tree", "main^{tree}", *parents, "-m", f"{date} nightly release ({main})")
        self.git("update-ref", "refs/heads/nightly", commit)
        return commit


class GitServer(Server):
    """Serves the repositories under `root` as GitHub does, by git's own CGI program."""

    def __init__(self, root):
        super().__init__()
        self._root = root

    def answer(self, method, path, headers, body):
        url = urlsplit(path)
        variables = {
            "GIT_PROJECT_ROOT": str(self._root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env={**os.environ, **variables})
        head, _, content = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(200, content, fields)
