"""The text of a `--with` that names a library by its place."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from runner.builds.spec import check_ref, local_path
from runner.errors import InputError
from runner.model.build import ELSEWHERE, LibraryKind
from runner.text import without_credentials

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([\w\s,.-]*)\])?\s*@\s*(.+)")
_WITH_EXTRAS = re.compile(r"(.+?)\[([\w\s,.-]*)\]")
_PLACE = re.compile(r"[.~/]|git\+|\w+://")
_GIT_FORM = "Write it as in 'mylib @ git+https://HOST/OWNER/mylib@REF'."


@dataclass(frozen=True)
class Entry:
    kind: LibraryKind
    # A path as it was typed, or a URL, which may hold credentials.
    place: str
    # Empty if only the library's own files say it.
    name: str = ""
    extras: tuple[str, ...] = ()
    ref: str = ""
    subdirectory: str = ""

    @property
    def is_url(self) -> bool:
        return "://" in self.place

    @property
    def public_place(self) -> str:
        """Without credentials. A path stays only if it leads there from the current folder."""
        if self.place.startswith("ssh://"):  # its user is part of the address
            return re.sub(r"(?<=://)([^/:@]*):[^/]*@", r"\1@", self.place)
        if self.is_url:
            return without_credentials(self.place)
        path = local_path(self.place)
        if self.place.startswith(("/", "~")) and not path.is_relative_to(Path.cwd()):
            return f"{ELSEWHERE}/{path.name}"
        relative = os.path.relpath(path)
        return relative if relative.split("/")[0] in (".", "..") else f"./{relative}"


def parse_entry(text: str) -> Entry | None:
    """None for what can only be meant as a requirement, or as torchvision@REF."""
    name, extras, place = "", "", text.strip()
    if (named := _NAMED.fullmatch(place)) and (_PLACE.match(named[3]) or named[3].endswith(".whl")):
        name, extras, place = canonicalize_name(named[1]), named[2] or "", named[3]
    elif named or place.startswith("-"):
        return None
    if not os.path.exists(os.path.expanduser(place)) and (suffixed := _WITH_EXTRAS.fullmatch(place)):
        place, extras = suffixed[1], suffixed[2]
    wanted = tuple(sorted({canonicalize_name(extra) for extra in re.findall(r"[\w.-]+", extras)}))
    if not (_PLACE.match(place) or re.match(r"[\w.+-]+/", place) or place.endswith(".whl")):
        return None
    if not place.isprintable():
        raise InputError("A library's path or URL has a control character in it.", "Type it again.")
    try:
        if place.startswith("git+"):
            return _git(place.removeprefix("git+"), name, wanted)
        if place.startswith("file://"):
            place = unquote(urlsplit(place).path)
        is_wheel = (urlsplit(place).path if "://" in place else place).endswith(".whl")
        return (_wheel if is_wheel else _folder)(place, name, wanted)
    except ValueError:
        raise InputError(f"'{without_credentials(place)}' is not a URL.", _GIT_FORM) from None


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / file) for file in PROJECT_FILES)


def refuse_torch(name: str, what: str) -> None:
    if name == "torch":
        remedy = "Give it as the spec: wheel:FILE, worktree:PATH or git:REF."
        raise InputError(f"{what} would replace the torch that is to be measured.", remedy)


def _git(url: str, name: str, extras: tuple[str, ...]) -> Entry:
    parts = urlsplit(url)
    path, at, ref = parts.path.partition("@")
    has_host = parts.scheme in ("https", "http", "ssh", "git") and re.match(r"\w|:", parts.hostname or "")
    if not ((has_host or (parts.scheme == "file" and not parts.netloc)) and path.strip("/")):
        shown = re.sub(r"^[^/]*@", "", without_credentials(url))
        raise InputError(f"'git+{shown}' is not a git URL.", f"{_GIT_FORM} A local one starts with git+file:///.")
    options = {key: values[-1] for key, values in parse_qs(parts.fragment).items()}
    name, subdirectory = name or canonicalize_name(options.get("egg", "")), options.get("subdirectory", "").strip("/")
    if ".." in subdirectory.split("/"):
        raise InputError(f"The subdirectory {subdirectory} lies outside its repository.", "Leave out the '..'.")
    place = f"{parts.scheme}://{parts.netloc}{path.rstrip('/')}"
    refuse_torch(name, without_credentials(place))
    return Entry("git", place, name, extras, check_ref(unquote(ref)) if at else "HEAD", subdirectory)


def _wheel(place: str, name: str, extras: tuple[str, ...]) -> Entry:
    is_url = place.startswith(("http://", "https://"))
    if not (is_url or os.path.isfile(local_path(place))):
        raise InputError(f"The wheel {without_credentials(place)} does not exist.", "Give a file or an http(s) URL.")
    filename = Path(unquote(urlsplit(place).path) if is_url else place).name
    try:
        project = parse_wheel_filename(filename)[0]
    except InvalidWheelFilename:
        raise InputError(f"{filename} is not a wheel's name.", "Give it back its original name.") from None
    refuse_torch(project, filename)
    if name not in ("", project):
        raise InputError(f"{filename} is a wheel of {project}, not of {name}.", "Leave the name out.")
    return Entry("wheel", place, project, extras)


def _folder(place: str, name: str, extras: tuple[str, ...]) -> Entry:
    if "://" in place:
        raise InputError(f"{without_credentials(place)} is neither a wheel nor a git+ URL.", _GIT_FORM)
    if os.path.isfile(path := local_path(place)):
        raise InputError(f"{place} is a file, but no wheel.", "Give the project's folder; unpack an archive first.")
    if not os.path.isdir(path):
        hint = "For a commit of a local repository, write git+file:///PATH@REF." if "@" in place else "Check the path."
        raise InputError(f"There is no folder {place}.", hint)
    if not is_project(path):
        raise InputError(f"{place} has no pyproject.toml or setup.py.", "Give the folder that has the project's.")
    refuse_torch(name, place)
    return Entry("folder", place, name, extras)
