"""A PEP 503 index laid out like PyTorch's: `+` is encoded, the files are elsewhere, and there are no hashes.

What it lacks gets a 403.
"""

import base64
import zipfile
from urllib.parse import quote, unquote

from support.server import Reply, Server


def make_wheel(folder, project, version, files=None, requires=(), tag="py3-none-any"):
    info = f"{project}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
    content = {
        **(files or {}),
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {text}\n" for text in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*content, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{project}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in content.items():
            wheel.writestr(zipfile.ZipInfo(name), text)
    return path


class WheelIndex(Server):
    """Each folder under `root` is an index, at /NAME."""

    def __init__(self, root, login="", certificate=None):
        super().__init__(certificate)
        self.root = root
        self.cuts_downloads = self.sends_ranges = False
        self._login = login
        # The Range header of each request for a file.
        self.ranges = []

    def answer(self, method, path, headers, body):
        if self._login and headers["Authorization"] != f"Basic {base64.b64encode(self._login.encode()).decode()}":
            return Reply(401, headers={"WWW-Authenticate": "Basic"})
        parts = unquote(path).strip("/").split("/")
        if parts[0] == "files":
            self.ranges.append(headers["Range"])
            return self._file(self.root.joinpath(*parts[1:]), headers["Range"])
        files = sorted(self.root.joinpath(*parts[:-1]).glob(f"{parts[-1].replace('-', '_')}-*"))
        links = [
            f'<a href="{self.url}/files/{quote(str(file.relative_to(self.root)))}"{metadata}>{file.name}</a><br/>'
            for file in files
            if file.suffix in (".whl", ".gz")
            for metadata in [' data-core-metadata="true"' * (file.suffix == ".whl")]
        ]
        page = f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>"
        return Reply(200, page.encode(), {"Content-Type": "text/html"}) if links else Reply(403)

    def _file(self, path, wanted):
        if path.suffix == ".metadata":
            with zipfile.ZipFile(path.with_suffix("")) as wheel:
                return Reply(200, wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA"))))
        if not path.exists():
            return Reply(404)
        if self.cuts_downloads:
            return Reply(200, path.read_bytes()[:100], {"Content-Length": path.stat().st_size})
        stamp = {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if wanted and self.sends_ranges:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            described = {**stamp, "Content-Range": f"bytes {first}-{last}/{path.stat().st_size}"}
            return Reply(206, path.read_bytes()[first : last + 1], described)
        return Reply(200, headers=stamp, file=path)
