"""Checking out submodules. A stranger's commit names their URLs, so those get neither credentials nor any host."""

import contextlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from runner.errors import BuildError
from runner.services.git import GitError, allow_filters, git, git_bytes, why_fetch_again
from runner.services.retries import retried
from runner.settings import setting
from runner.text import one_line, without_credentials

_PUBLIC_HOSTS = ("https://github.com/", "https://gitlab.com/")
_AT_A_TIME, _DEEPEST = 4, 8
# How this machine reaches the internet at all.
_KEPT_SETTINGS = ("http.proxy", "http.sslCAInfo", "http.sslCAPath")
_KEPT_VARIABLES = re.compile(r"PATH|(\w+_proxy)|GIT_SSL_CA(INFO|PATH)|SSL_CERT_\w+|GIT_EXEC_PATH", re.IGNORECASE)
_GITLINK = "160000"


class Submodule(NamedTuple):
    path: str
    url: str
    commit: str


def absolute(url: str, remote: str) -> str:
    """A relative URL starts at the repository's own."""
    if not url.startswith(("./", "../")):
        return url
    server, path = re.findall(r"^(\w+://[^/]*|[^/]*:|)(.*)", remote)[0]
    return f"{server.removeprefix('file://')}{posixpath.normpath(f'{path}/{url}')}{'/' * url.endswith('/')}"


def listed(folder: Path, commit: str, remote: str, config: dict[str, str]) -> list[Submodule]:
    entries = (entry.split(None, 3) for entry in git(folder, "ls-tree", "-rz", commit, config=config).split("\0"))
    commits = {entry[3]: entry[2] for entry in entries if entry[:1] == [_GITLINK]}
    sections = defaultdict[str, dict[str, str]](dict)
    with contextlib.suppress(GitError):  # it has no such file
        text = git(folder, "config", "--no-includes", "-lz", f"--blob={commit}:.gitmodules", config=config)
        for name, key, value in re.findall(r"submodule\.([^\n\0]*)\.(path|url)\n([^\0]*)", text):
            sections[name][key] = value
    urls = {own.get("path"): absolute(own["url"], remote) for own in sections.values() if "url" in own}
    return [Submodule(path, urls[path], commit) for path, commit in commits.items() if path in urls]


def update(
    folder: Path, remote: str, trusted: Collection[str], config: dict[str, str], say: Callable[[str], None]
) -> None:
    """Each gets its one commit and no history. Only the `trusted` URLs are fetched as the user, with `config`."""
    waiting, anonymous, done = [(folder, remote)], _anonymous_config(folder), 0

    def check_out(place: Path, own: Submodule) -> tuple[Path, str]:
        place.mkdir(parents=True, exist_ok=True)
        git(place, "init", "--quiet", "--template=")
        allow_filters(place, False)
        if own.commit not in git(place, "rev-parse", f"--disambiguate={own.commit}"):
            fetch = ("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", own.url, own.commit)
            settings, variables = (config, os.environ) if own.url in trusted else (anonymous, _anonymous_environment())
            retried(lambda: git_bytes(place, *fetch, config=settings, inherited=variables), why_fetch_again)
        git(place, "checkout", "--quiet", "--force", "--no-recurse-submodules", "--detach", own.commit)
        return place, own.url

    with ThreadPoolExecutor(_AT_A_TIME) as pool:
        for _ in range(_DEEPEST):
            found = [(place / own.path, own) for place, url in waiting for own in _cleaned(place, url, config)]
            for _, own in found:
                _refuse_unknown_host(own, trusted)
            waiting = []
            for place, url in pool.map(lambda entry: check_out(*entry), found):
                waiting.append((place, url))
                say(f"{len(waiting) + done} of {len(found) + done}, {one_line(str(place.relative_to(folder)), 80)}")
            done += len(found)


def _cleaned(folder: Path, remote: str, config: dict[str, str]) -> list[Submodule]:
    """Removes what an earlier commit has left, and lists the submodules."""
    git(folder, "clean", "-ffdxq")
    return listed(folder, "HEAD", remote, config)


def _refuse_unknown_host(submodule: Submodule, trusted: Collection[str]) -> None:
    hosts = (*_PUBLIC_HOSTS, *(f"{host.rstrip('/')}/" for host in setting("SUBMODULE_HOSTS").split()))
    if submodule.url not in trusted and not submodule.url.startswith(hosts):
        url, path = (one_line(without_credentials(text), 200) for text in (submodule.url, submodule.path))
        cause = f"The submodule {path} is at {url}, which the main branch does not vouch for."
        raise BuildError(cause, "If that server may be asked, add it to TORCH_AB_SUBMODULE_HOSTS, as https://HOST.")


def _anonymous_config(folder: Path) -> dict[str, str]:
    return {name: value for name in _KEPT_SETTINGS if (value := git(folder, "config", "--default=", name))}


def _anonymous_environment() -> dict[str, str]:
    """With no home, git finds no helper, no .netrc and no key."""
    kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
    return {**kept, "HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "https:http"}
