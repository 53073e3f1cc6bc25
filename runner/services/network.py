"""How this host reaches package indexes: mirrors, credentials and certificates."""

import configparser
import functools
import os
import re
import ssl
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import requests
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from runner import __version__
from runner.scratch import cache_dir
from runner.settings import environment_without_secrets, setting
from runner.text import without_credentials

TIMEOUT_SECONDS = (10, 180)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def _pip_setting(name: str) -> str:
    if value := os.environ.get("PIP_" + name.upper().replace("-", "_")):
        return value
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [
        *("/etc/pip.conf", Path.home() / ".pip/pip.conf", config_home / "pip/pip.conf"),
        *(Path(sys.prefix, "pip.conf"), os.environ.get("PIP_CONFIG_FILE", "")),
    ]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([str(file) for file in files])
    except (configparser.Error, UnicodeDecodeError):
        return ""
    return parser.get("install", name, fallback=parser.get("global", name, fallback=""))


def default_index() -> str:
    """The index that uv or pip is set to use here."""
    from_uv = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    return from_uv or _pip_setting("index-url") or PYPI_SIMPLE_ENDPOINT


def ca_bundle() -> str | None:
    named = (*map(os.environ.get, _CA_VARIABLES), _pip_setting("cert"), ssl.get_default_verify_paths().cafile)
    return next((path for path in named if path and os.path.isfile(path)), None)


def certificates() -> bytes:
    """The certificates alone: a bundle can hold a private key too."""
    bundle = ca_bundle()
    pattern = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
    return b"\n".join(re.findall(pattern, Path(bundle).read_bytes())) + b"\n" if bundle else b""


def proxies() -> dict[str, str]:
    values = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXY_VARIABLES}
    return {case(name): value for name, value in values.items() if value for case in (str.lower, str.upper)}


def with_credentials(url: str) -> str:
    """Pins hold no credentials, so they are looked up again, by host, when a URL is used."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or "@" in parts.netloc:
        return url
    names = ("PYTORCH_INDEX", "NIGHTLY_INDEX", "RELEASE_INDEX", "TORCH_REPO", "VISION_REPO", "CI_ARTIFACTS")
    for configured in map(urlsplit, (*map(setting, names), default_index())):
        if "@" in configured.netloc and configured.netloc.rpartition("@")[2] == parts.netloc:
            return parts._replace(netloc=configured.netloc).geturl()
    if login := requests.utils.get_netrc_auth(url):
        user, password = (quote(part, safe="") for part in login)
        return parts._replace(netloc=f"{user}:{password}@{parts.netloc}").geturl()
    return url


def index_environment(torch_index: str) -> dict[str, str]:
    """For uv and pip. The values may be secret."""
    default = with_credentials(default_index())
    environment = {"UV_DEFAULT_INDEX": default, "PIP_INDEX_URL": default}
    others = [torch_index, *os.environ.get("UV_INDEX", "").split(), *_pip_setting("extra-index-url").split()]
    if any(others):
        environment["UV_INDEX"] = " ".join(with_credentials(url) for url in others if url)
    return environment


def uv_environment(torch_index: str) -> dict[str, str]:
    """For uv on the host. Of the secrets, it gets only its own."""
    own = {name: value for name, value in os.environ.items() if name.startswith("UV_") and name != "UV_INDEX_URL"}
    inherited = {**environment_without_secrets(isolated=True), **own}
    trust = {"SSL_CERT_FILE": bundle} if (bundle := ca_bundle()) else {}
    return {"UV_CACHE_DIR": str(cache_dir("uv")), **inherited, **index_environment(torch_index), **trust}


@functools.cache
def http() -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = f"torch-ab-runner/{__version__}"
    session.verify = ca_bundle() or True
    return session


def explain(error: Exception) -> str:
    """One short reason out of the chain that requests wraps around it."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted; set SSL_CERT_FILE to your CA bundle"
    if isinstance(error, requests.Timeout):
        return "no answer in time"
    text = without_credentials(str(error))
    if "IncompleteRead" in text:
        return "the connection closed before the end"
    system_error = re.search(r"\[Errno -?\d+\] ([^'\")]+)|Error\(\d+, '([^']+)'", text)
    return (system_error[1] or system_error[2]).lower() if system_error else text[:200]
