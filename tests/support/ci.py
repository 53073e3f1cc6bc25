"""PyTorch's CI: its runs on GitHub, and the S3 bucket with what they have built."""

import hashlib
import io
import itertools
import zipfile
from urllib.parse import parse_qs, unquote, urlsplit

from support.server import Reply, Server

USUAL = "linux-jammy-py3.11-gcc11"
DECOYS = [f"{USUAL}-{word}" for word in ("asan", "debug", "no-ops", "pch")]
DECOYS += ["linux-jammy-aarch64-py3.11", "linux-jammy-cuda13.0-py3.10-gcc11", "linux-jammy-py3.11-clang15", "1", "logs"]
_FOLDERS_IN_A_PAGE = 3


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Ci(Server):
    def __init__(self, upstream, github, folder):
        super().__init__()
        self._upstream, self._github, self._folder, self._ids = upstream, github, folder, itertools.count(5000)
        self.objects, self.logins = {}, []

    def run(self, commit, environments=(USUAL,), workflow="pull.yml", is_a_forks=False, **wheel):
        number = next(self._ids)
        self._github.runs.append({"id": number, "head_sha": commit, "path": f".github/workflows/{workflow}"})
        for name in environments:
            archive = self._archive(commit, **wheel)
            if is_a_forks:
                self.objects[key := f"blobs/{number}/{name}"] = zipped({"artifacts.zip": archive})
                stored_at = f"{self.url.replace('127.0.0.1', 'localhost')}/{key}"
                entry = {"id": next(self._ids), "name": name, "expired": False, "stored_at": stored_at}
                self._github.artifacts.setdefault(number, []).append(entry)
            else:
                self.objects[f"pytorch/pytorch/{number}/{name}/artifacts.zip"] = archive
                self.objects[f"pytorch/pytorch/{number}/{name}/build.log"] = b""
        return number

    def expire(self, number):
        self.objects = {key: own for key, own in self.objects.items() if f"/{number}/" not in key or "log" in key}
        for artifact in self._github.artifacts.get(number, ()):
            artifact["expired"] = True

    def _archive(self, commit, reused_from=None, named_for=None, **options):
        """A wheel that is reused gets the new commit's Python files and version, and keeps its git_version."""
        self._upstream.git("checkout", "--detach", commit)
        version = f"2.9.0a0+git{(named_for or commit)[:7]}"
        wheel = self._upstream.wheel(self._folder, version, reused_from or commit, **options)
        self._upstream.git("checkout", "main")
        return zipped({f"dist/{wheel.name}": wheel.read_bytes(), "build/lib/libc10.so": "", ".additional_ci_files": ""})

    def answer(self, method, path, headers, body):
        self.logins += filter(None, [headers["Authorization"]])
        url = urlsplit(path)
        if url.path == "/":
            return self._listing({name: values[0] for name, values in parse_qs(url.query).items()})
        if (content := self.objects.get(unquote(url.path[1:]))) is None:
            return Reply(403)
        return Reply(200, content, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"'})

    def _listing(self, query):
        assert (query["list-type"], query["delimiter"]) == ("2", "/")
        prefix, start = query["prefix"], int(query.get("continuation-token", "0+/=").removesuffix("+/="))
        names = sorted({key.removeprefix(prefix).split("/")[0] for key in self.objects if key.startswith(prefix)})
        end = start + _FOLDERS_IN_A_PAGE
        parts = [f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>" for name in names[start:end]]
        parts.append(f"<Prefix>{prefix}</Prefix><IsTruncated>{str(end < len(names)).lower()}</IsTruncated>")
        parts += [f"<NextContinuationToken>{end}+/=</NextContinuationToken>"] * (end < len(names))
        page = f'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{"".join(parts)}</ListBucketResult>'
        return Reply(200, page.encode())
