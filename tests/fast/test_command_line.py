import ctypes.util
import re
import shutil
import subprocess
import sys

import pytest

from runner.cli.main import runner as commands
from support.command import ROOT, runner_here, write

AB = ("ab", "--base=2.0.1", "--head=2.1.0", "--matrix=interp")


def is_mentioned(word, text):
    return bool(re.search(rf"(?<![\w-]){word}(?![\w-])", text))


def test_a_longer_flag_does_not_stand_for_a_shorter_one():
    assert is_mentioned("--base", "`--base SPEC`")
    assert not is_mentioned("--base", "`--base-name`, `--merge--base`")


@pytest.mark.parametrize("name", sorted(commands.commands))
def test_every_command_has_help_and_every_option_is_in_the_docs(name):
    assert runner_here(name, "--help").out.startswith(f"Usage: runner {name}")
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    command = commands.commands[name]
    options = [option for part in (command, *getattr(command, "commands", {}).values()) for option in part.params]
    flags = [option.opts[0] for option in options if option.opts[0].startswith("--")]
    assert [word for word in (f"runner {name}", *flags) if not is_mentioned(word, docs)] == []


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in runner_here("--help").out.partition("Commands:")[2]


def test_help_imports_nothing_heavy():
    code = "import sys, runner.cli.main; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported & {"torch", "docker", "numpy", "scipy", "pydantic", "requests", "yaml", "rich", "jinja2"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("ab", "--base=2.0", "--head=2.1.0", "--matrix=interp"), "as in 2.0.0"),
        (("ab", "--base=2.0.1", "--matrix=interp"), "Give --base and --head"),
        (("ab", "--base=2.0.1", "--head=2.1.0"), "Give --script, --stmt or --matrix"),
        (("ab", "--base=2.0.1", "--head=2.1.0", "--matrix=interq"), "Did you mean 'interp'?"),
        (("ab", "--base=2.0.1", "--head=2.1.0", "--stmt=f("), "Syntax error in --stmt"),
        (("ab", "--base=merge-base", "--head=2.1.0", "--matrix=interp"), "heads that are commits"),
        (("ab", "--base=image:a", "--head=2.1.0", "--matrix=interp", "--backend=local"), "needs a container"),
        ((*AB, "--only=channels=7"), "matches no case"),
        ((*AB, "--budget=soon"), "such as 90, 90s or 5m"),
        ((*AB, "--threshold=nan"), "a percentage above 0"),
        ((*AB, "--threads=0"), "thread counts"),
        ((*AB, "--shard=0/4"), "counted from 1"),
        ((*AB, "--cpus=9999", "--backend=local"), "CPUs that cannot be used"),
        ((*AB, "--env=OMP_NUM_THREADS=4"), "Use --threads"),
        ((*AB, "--with=torch==2.2.0"), "would replace the torch"),
        ((*AB, "--with=--index-url=x"), "is not a requirement"),
        ((*AB, "--cold-l2"), "Add --device cuda"),
        ((*AB, "--pins=gone.json"), "Write it with `runner pin`"),
        (("resume", "gone"), "does not exist"),
        (("report", "."), "holds no run.json"),
        (("profile", "--build=2.1.0", "--matrix=interp"), "too many to profile"),
        (("bisect", "--good=2.0.1", "--bad=2.1.0", "--matrix=interp"), "Choose one with --only"),
        (("cache", "prune", "../.."), "has no entry"),
    ],
)
def test_bad_input_is_refused_shortly_and_before_any_download(tmp_path, words, message):
    error = runner_here(*words, code=2).err
    assert message in error
    assert len(error.splitlines()) <= 4
    assert not (tmp_path / "results").exists()


def test_a_run_is_never_overwritten(resize_run):
    before = (resize_run / "run.json").read_bytes()
    assert "already holds a run" in runner_here(*AB, "--out", resize_run, code=2).err
    assert (resize_run / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"), [("{", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 9}', "Upgrade")]
)
def test_a_run_that_cannot_be_read_says_why(tmp_path, content, message):
    write(tmp_path / "run/run.json", content)
    assert message in runner_here("report", "run", code=2).err


def test_an_unknown_backend_never_means_the_host(resize_run, tmp_path):
    write(tmp_path / "run/run.json", (resize_run / "run.json").read_text().replace('"docker"', '"podman"'))
    write(tmp_path / "run/samples.jsonl", "")
    assert "There is no backend 'podman'" in runner_here("resume", "run", code=2).err


def test_a_stopped_engine_is_an_error_when_containers_were_asked_for(monkeypatch):
    assert "Start Docker" in runner_here(*AB, "--backend=docker", code=3).err
    monkeypatch.setenv("TORCH_AB_BACKEND", "docker")
    assert "Start Docker" in runner_here(*AB, code=3).err


@pytest.mark.parametrize("more", [("--head=pr:1",), ("--head=abcdef1",), ("--with=torchvision@abcdef1",)])
def test_auto_never_runs_a_commit_on_the_host(more):
    assert "unreviewed code" in runner_here(*AB, *more, code=3).err


@pytest.mark.skipif(
    bool(ctypes.util.find_library("cuda") or shutil.which("nvidia-smi")), reason="this machine has a GPU"
)
def test_a_missing_gpu_is_named_before_any_download(monkeypatch):
    assert "no NVIDIA driver" in runner_here(*AB, "--device=cuda", code=3).err
    monkeypatch.delenv("DOCKER_HOST")
    made = subprocess.run(["make", "-C", ROOT, "bench-cuda"], capture_output=True, text=True, check=False)
    assert made.returncode
    assert "There is no GPU" in made.stderr


def test_doctor_names_what_is_wrong(upstream, monkeypatch):
    upstream.nightly("2026-12-01")
    lines = [" ".join(line.split()) for line in runner_here("doctor").out.splitlines()]
    assert lines[0].startswith("warning Docker engine No Docker engine answers")
    assert "ok Nightly index the newest torch is 2.9.0.dev20261201+cpu" in lines
    assert "CPU noise a fixed loop varies" in lines[-1]
    monkeypatch.setenv("UV_DEFAULT_INDEX", "file:///no-index")
    assert "error   Package index" in runner_here("doctor", code=3).out
