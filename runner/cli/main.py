"""The `runner` command. Commands import what they need when they run, so that --help is instant."""

import errno
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from runner import __version__
from runner.cli import building, diagnosing, measuring, reporting
from runner.console import notice
from runner.errors import ExitCode, InputError, RunnerError

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_PATH = ("EACCES", "EPERM", "ENOENT", "ENOTDIR", "EISDIR", "EROFS", "EEXIST", "ENAMETOOLONG")


@click.group(
    commands=[*measuring.COMMANDS, *reporting.COMMANDS, *building.COMMANDS, *diagnosing.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="torch-ab-runner")
def runner() -> None:
    """Paired A/B benchmarks of PyTorch builds.

    \b
    Start with:
      runner ab --base 2.0.1 --head 2.1.0 --matrix interp
    """


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, a hang-up is to be ignored
        signal.signal(signal.SIGHUP, _interrupt)
    # The host does no linear algebra, and idle BLAS threads would spin on the measuring CPUs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        code = runner.main(prog_name="runner", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        notice("Interrupted.")
        code = ExitCode.INTERRUPTED
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = ExitCode.DONE
    except (RunnerError, OSError) as error:
        problem = error if isinstance(error, RunnerError) else _explained(error)
        notice(f"Error: {problem}")
        code = problem.exit_code
    sys.exit(int(code or 0))


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt


def _explained(error: OSError) -> RunnerError:
    place = f" {error.filename}" if error.filename else ""
    if error.errno in _DISK_IS_FULL:
        remedy = "Free some space, for instance with `runner cache prune --all`."
        return RunnerError(f"The disk is full: cannot write{place}.", remedy)
    if errno.errorcode.get(error.errno or 0) in _BAD_PATH:
        return InputError(f"Cannot use{place}: {error.strerror}.", "Check the path and its permissions.")
    return RunnerError(f"The system refused{place}: {error.strerror or error}.")
