"""Making, sharing and pruning images, with the miniature torch."""

import base64
import contextlib
import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests

from runner import leases
from runner.builds.index import Index
from runner.environments.docker.cache import REPOSITORY
from runner.services import network
from support import needs, relay
from support.command import runner, steps_begun, write
from support.index import WheelIndex
from support.miniature import Upstream, kernel


def build(*words, **options):
    return json.loads(runner("build", *words, "--json", **options).out)


@pytest.fixture(scope="module")
def private_build(api, tmp_path_factory):
    """A release from an index that needs a login, has a private CA, and lies behind a proxy."""
    tmp_path = tmp_path_factory.mktemp("private")
    certificate = tmp_path / "server.pem"
    names = (
        "-subj",
        "/CN=tests",
        "-addext",
        "subjectAltName=DNS:wheels.invalid",
        "-addext",
        "basicConstraints=CA:FALSE",
    )
    command = [needs.program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names]
    subprocess.run([*command, "-keyout", certificate, "-out", certificate], check=True, capture_output=True)
    bundle = write(
        tmp_path / "bundle.pem",
        Path(network.ca_bundle() or requests.certs.where()).read_text() + certificate.read_text(),
    )
    tunnelled = []
    with (
        WheelIndex(tmp_path / "index", "me:index-password", certificate) as index,
        contextlib.closing(relay.proxy_to(("127.0.0.1", urlsplit(index.url).port), tunnelled)) as proxy,
    ):
        index.url = "https://wheels.invalid"  # which only the proxy can reach
        Upstream(tmp_path / "upstream", index).release("2.8.0")
        packages = Index(network.default_index())
        direct = {urlsplit(url).hostname for url in (packages.url, packages.wheels("uv")[0].url)}
        settings = {
            "TORCH_AB_RELEASE_INDEX": "https://me:index-password@wheels.invalid/cpu",
            "TORCH_AB_CACHE_DIR": tmp_path / "cache",
            "https_proxy": f"http://me:proxy-password@{proxy.address}",
            "no_proxy": ",".join(direct),
            **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), bundle),
        }
        result = runner("build", "2.8.0", "--backend=docker", "--json", env=settings)
    assert any(path.endswith(".whl") for _, path in index.requests)
    assert all(base64.b64encode(b"me:proxy-password").decode() in request for request in tunnelled)
    left = b"".join(path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())
    return SimpleNamespace(
        pins=json.loads(result.out),
        left_on_the_host=left + result.err.encode(),
        secrets=("index-password", "proxy-password", certificate.read_text().splitlines()[5]),
    )


def test_an_image_holds_no_credential_and_no_private_key(api, private_build):
    name = private_build.pins["environment"]
    image = b"".join(api.get_image(name))
    for secret in private_build.secrets:
        assert secret.encode() not in image + private_build.left_on_the_host
    assert not re.search("_proxy=", json.dumps(api.history(name)), re.IGNORECASE)


def test_commits_are_compiled_with_ccache_and_shared_through_a_registry(api, upstream, registry, tmp_path, empty_cache):
    unique = int.from_bytes(os.urandom(3), "big")  # the engine's ccache outlives the tests
    first = build(upstream.commit(kernel(f"helper() + {unique}")))
    commit = upstream.commit(kernel(f"helper() + {unique + 1}"))
    second = build(commit, "--push", f"{registry}/team/torch")
    assert (second["route"], second["git_version"]) == ("source", commit)
    assert "ccache: 1 hits, 1 misses" in (empty_cache / f"logs/{second['key']}.log").read_text()

    failure = runner("build", upstream.commit(kernel("undeclared")), code=3).err
    assert re.search(r"kernel\.cpp:2:\d+: error: .undeclared. was not declared", failure)
    assert Path(failure.rpartition("The whole log: ")[2].strip()).is_file()
    assert len(list(empty_cache.glob("wheels/*"))) == 2

    for pins in (first, second):
        api.remove_image(pins["environment"])
    elsewhere = {"TORCH_AB_CACHE_DIR": tmp_path / "elsewhere", "TORCH_AB_REGISTRY": f"{registry}/team/torch"}
    check = f"--setup=assert torch.compiled_answer() == {41 + unique}"
    result = runner("run", "--build", commit, check, "--stmt=torch.work()", env=elsewhere)
    assert "Pulling" in result.err
    assert not re.search("Compiling|Installing", result.err)


def test_a_pruned_image_is_pulled_again_and_an_error_inside_the_pull_is_an_error(
    api, private_build, registry, tmp_path
):
    name, pins = f"{registry}/given:latest", private_build.pins
    api.tag(pins["environment"], *name.rsplit(":", 1))
    api.push(name)
    api.remove_image(name)
    entries = {entry["key"]: entry for entry in json.loads(runner("cache", "--json").out) if entry["kind"] == "image"}
    assert entries[pins["key"]]["description"].startswith("torch==2.8.0+cpu")
    assert len(entries) == sum(len(image["RepoTags"]) for image in api.images(REPOSITORY))
    with leases.holding(pins["key"]):
        assert "a run is using it" in runner("cache", "prune", pins["key"]).err
    assert api.images(pins["environment"])
    runner("cache", "prune", pins["key"])
    assert not api.images(pins["environment"])

    result = runner("build", f"image:{name}", "--json")
    assert (f"Pulling {name}" in result.err, json.loads(result.out)["git_version"]) == (True, pins["git_version"])
    api.remove_image(name)
    for blob in tmp_path.glob("registry/**/blobs/**/data"):
        if blob.stat().st_size > 1 << 20:
            blob.write_bytes(bytes(blob.stat().st_size))
    assert "Docker failed while pulling" in runner("build", f"image:{name}", code=3).err
    assert "Check the name" in runner("build", f"image:{registry}/gone", code=3).err


def test_a_package_is_one_small_layer_on_the_torch_that_is_there(api, upstream):
    upstream.nightly("2026-12-01")
    first, second = (runner("build", "nightly", "--json", f"--with={name}") for name in ("six", "iniconfig"))
    assert (steps_begun(second.err, "Installing"), len(steps_begun(second.err, "Adding iniconfig"))) == ([], 1)
    images = [json.loads(own.out)["environment"] for own in (first, second)]
    layers = [api.inspect_image(image)["RootFS"]["Layers"] for image in images]
    assert (layers[0][:-1] == layers[1][:-1], layers[0][-1] == layers[1][-1]) == (True, False)
    setup = "--setup=import iniconfig, importlib.util; assert not importlib.util.find_spec('six')"
    runner("run", f"--build=image:{images[1]}", setup, "--stmt=torch.work()", "--budget=15")
    removed = [runner("cache", "prune", image.rpartition(":")[2]).out for image in images]
    assert ["without packages" in text for text in removed] == [False, True]
