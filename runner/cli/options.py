"""The options that several commands share, and their value types."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from runner.cases.sources import SOURCE_OPTIONS
from runner.cli.completion import FOR
from runner.console import log_decisions
from runner.environments.backends import BACKENDS

if TYPE_CHECKING:
    from runner.workflows.request import RunRequest

Request: TypeAlias = "RunRequest"
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LARGEST_NUMBER = 4096


class _Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer clicks
    def __init__(self, name: str, parse: Callable[[str], Any], example: str) -> None:
        self.name, self._parse, self._example = name, parse, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value.strip()) if isinstance(value, str) else value
        except (ValueError, KeyError):
            self.fail(f"'{value}' is not {self._example}.", param, ctx)


def _matching(pattern: str, text: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text, re.ASCII | re.DOTALL)):
        raise ValueError
    return match


def _positive(number: float, most: float = math.inf) -> float:
    if not 0 < number < most:
        raise ValueError
    return number


def _duration(text: str) -> float:
    number, unit = _matching(r"([\d.]+)\s*([a-z]*)", text).groups()
    return _positive(float(number) * _SECONDS_IN[unit], 1e9)


def _threads(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(int(_positive(int(part), _LARGEST_NUMBER + 1)) for part in text.split(",")))


def _cpus(text: str) -> tuple[int, ...]:
    cpus: set[int] = set()
    for part in text.split(","):
        first, last = _matching(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part).groups()
        if int(last or first) < int(first):
            raise ValueError
        cpus.update(range(int(first), int(last or first) + 1))
    return tuple(sorted(cpus))


def _shard(text: str) -> tuple[int, int]:
    index, count = map(int, _matching(r"(\d+)/(\d+)", text).groups())
    if not 1 <= index <= count <= _LARGEST_NUMBER:
        raise ValueError
    return index, count


DURATION = _Parsed("DURATION", _duration, "a duration such as 90, 90s or 5m")
PERCENT = _Parsed("PERCENT", lambda text: _positive(float(text.removesuffix("%"))), "a percentage above 0")
THREADS = _Parsed("N[,N…]", _threads, "a list of thread counts such as 1,4")
CPUS = _Parsed("LIST", _cpus, "a list of CPUs such as 2,4-7")
SHARD = _Parsed("I/N", _shard, "a shard such as 1/4, counted from 1")
ASSIGNMENT = _Parsed("K=V", lambda text: _matching(r"([A-Za-z_][\w-]*)=(.*)", text).groups(), "of the form NAME=VALUE")
CUDA = _Parsed(
    "VERSION", lambda text: ".".join(_matching(r"(?:cu)?(\d\d)\.?(\d)", text).groups()), "a CUDA version such as 12.6"
)
PYTHON = _Parsed("VERSION", lambda text: _matching(r"3\.(8|9|[1-9]\d)", text)[0], "a Python version such as 3.11")
FAIL_ON = _Parsed("regression", {"regression": True}.__getitem__, "'regression'")
PATH = click.Path(path_type=Path)


def stacked(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def _setting(flag: str, *names: str, **attributes: Any) -> Decorator:
    """An option that TORCH_AB_<FLAG> stands in for."""
    variable = "TORCH_AB_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_default="default" in attributes, **attributes)


def repeated(flag: str, *names: str, **attributes: Any) -> Decorator:
    return click.option(flag, *names, multiple=True, **attributes)


def with_request(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets the parameters that it names as they are, and all others as one `RunRequest`."""
    _, *own = inspect.signature(command).parameters

    @functools.wraps(command)
    def parsed(**parameters: object) -> object:
        from runner.workflows.request import RunRequest

        named = {name: parameters.pop(name) for name in own}
        return command(RunRequest.of(parameters), **named)

    return parsed


SPEC: dict[str, Any] = {"metavar": "SPEC", "shell_complete": FOR["SPEC"]}
SPEC_FORMS = (
    "SPEC: 2.1.0, stable, nightly[:DATE], a SHA, git:REF, pr:N, worktree[:PATH], patch:FILE, wheel:PATH-OR-URL, "
    "image:NAME, python:PATH."
)
_PACKAGE: dict[str, Any] = {"metavar": "PACKAGE", "shell_complete": FOR["PATH"]}
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
two_sides = stacked(
    click.option("--base", **SPEC, help="The build to compare against, such as nightly, 2.1.0 or merge-base."),
    repeated("--head", "heads", **SPEC, help="The build under test: a SHA, pr:N, worktree… May repeat."),
    click.option("--base-name", metavar="TEXT", help="What reports call the base."),
    repeated("--head-name", "head_names", metavar="TEXT", help="What reports call each head."),
    repeated("--base-env", type=ASSIGNMENT, help="An environment variable for the base."),
    repeated("--head-env", type=ASSIGNMENT, help="An environment variable for the heads."),
    repeated("--base-with", **_PACKAGE, help="As --with, for the base."),
    repeated("--head-with", **_PACKAGE, help="As --with, for the heads."),
    repeated(
        "--leave-out",
        metavar="PATH",
        shell_complete=FOR["PATH"],
        help="Measure the change without this file or folder. May repeat.",
    ),
)
one_side = click.option("--build", **SPEC, help="The one build, such as stable or python:PATH.")
device = _setting("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where the cases run.")
building = stacked(
    repeated(
        "--with",
        "extras",
        **_PACKAGE,
        help="For all builds: a requirement, folder, wheel, git URL or torchvision@SHA.",
    ),
    device,
    _setting("--cuda", type=CUDA, help="The builds' CUDA. By default, one that they all have and the GPU runs."),
    _setting(
        "--backend",
        type=click.Choice(["auto", *BACKENDS]),
        default="auto",
        help="Containers, or the host. `local` lets even a PR's code run as you.",
    ),
    _setting("--python", type=PYTHON, help="The builds' Python. By default, one that all of them have wheels for."),
    click.option("--exact", is_flag=True, help="Take a commit's own tree, as `build` and `bisect` always do."),
    click.option("--from-source", is_flag=True, help="Compile commits even where a wheel could stand in."),
    repeated("--build-env", type=ASSIGNMENT, help="A flag for compiling, such as USE_DISTRIBUTED=0."),
    click.option(
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=lambda context, option, is_given: log_decisions(is_given),
        help="Log each decision on routes and on scheduling.",
    ),
)
selecting = stacked(
    repeated("--only", metavar="AXIS=VALUE[,…]", help="Keep these cases; `variant` is an axis too. May repeat."),
    repeated("--set", "overrides", metavar="AXIS=VALUE[,…]", help="Give an axis other values."),
    _setting("--threads", type=THREADS, help="Thread counts, in place of the matrix's."),
)
sources = [
    click.option(f"--{o.name}", metavar=o.metavar, help=o.help, multiple=o.repeats, shell_complete=FOR.get(o.metavar))
    for o in SOURCE_OPTIONS
]
workload = stacked(*sources, selecting, click.argument("args", metavar="[-- ARGS]", nargs=-1))
environment = repeated("--env", type=ASSIGNMENT, help="An environment variable for all builds.")
_ALLOCATORS = click.Choice(["steady", "system"])
running = stacked(
    environment,
    click.option("--out", type=PATH, metavar="DIR", help="The run folder.  [default: results/<time>-<matrix>]"),
    _setting("--cpus", type=CPUS, help="The CPUs to time on. By default, free ones."),
    _setting("--timeout", "timeout_seconds", type=DURATION, default="10m", help="How long a case may take to answer."),
    _setting(
        "--allocator", type=_ALLOCATORS, default="steady", help="`system` leaves glibc's thresholds free to move."
    ),
)


def limits(threshold: str, budget: str) -> Decorator:
    """Given the threshold's default, and the help for the budget."""
    what_counts = "The smallest change that counts."
    return stacked(
        _setting("--threshold", "threshold_percent", type=PERCENT, default=threshold, help=what_counts),
        _setting("--budget", "budget_seconds", type=DURATION, help=budget),
    )


_CLOCKS = click.Choice(["wall", "device"])
timing = stacked(
    _setting(
        "--jobs",
        type=click.IntRange(1, _LARGEST_NUMBER),
        metavar="N",
        help="Measure N cases at a time, each on cores of its own.  [default: 1]",
    ),
    click.option("--cold-l2", is_flag=True, help="Flush the GPU's L2 cache before each call."),
    _setting("--clock", type=_CLOCKS, default="wall", help="`device` times a GPU's kernels without their launch cost."),
)
judging = stacked(limits("3", "A cap on the wait, once the builds are ready.  [default: by the cases]"), timing)
repository = click.option(
    "--repo", metavar="OWNER/NAME", help="The PR's repository.  [default: $GITHUB_REPOSITORY, then torch's]"
)
outcome = stacked(
    _setting(
        "--fail-on",
        "fail_on_regression",
        type=FAIL_ON,
        metavar="regression",
        help="Exit 1 if a row got worse, and 6 if that is not ruled out.",
    ),
    click.option("--allow-output-changes", is_flag=True, help="Let outputs pass that differ or are unchecked."),
    click.option("--collect-code", is_flag=True, help="Save the code that torch.compile generates."),
    click.option("--publish-sources", is_flag=True, help="Put the script, its modules and the matrix in the reports."),
    click.option("--comment", type=click.IntRange(min=1), metavar="N", help="Post the report to this PR."),
    repository,
    click.option("--shard", type=SHARD, help="Measure this part of the cases; `runner merge` joins the parts."),
    click.option("--pins", type=PATH, metavar="FILE", help="Take the builds from a file that `runner pin` wrote."),
    click.option("--slurm", type=click.IntRange(1, _LARGEST_NUMBER), metavar="N", help="Measure N shards on Slurm."),
    repeated("--slurm-option", "slurm_options", type=ASSIGNMENT, help="An sbatch option, such as partition=gpu."),
)
