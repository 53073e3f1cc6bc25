"""The `runner` command. Commands import what they need when they run, so that --help is instant."""

import os
import signal
import sys
from types import FrameType
from typing import Any, NoReturn

import click

from runner import __version__
from runner.cli import building, diagnosing, measuring, reporting
from runner.cli.failures import explained
from runner.cli.streams import guard_streams
from runner.console import notice
from runner.errors import ExitCode
from runner.leases import released_afterwards


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with released_afterwards():
                return super().invoke(ctx)
        # click would turn any broken pipe into exit 1 and EOFError into Ctrl-C, and let a library's exit code pass.
        except (OSError, EOFError, SystemExit) as error:
            raise explained(error) from None


@click.group(
    cls=_Commands,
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
    try:
        stdout = guard_streams()
        code = runner.main(prog_name="runner", standalone_mode=False)
        sys.stdout.flush()
        if stdout and stdout.failure:
            raise OSError(stdout.failure.errno, stdout.failure.strerror, "the standard output")
    except click.ClickException as error:
        error.show()
        code = ExitCode.BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        notice("Interrupted.")
        code = ExitCode.INTERRUPTED
    except SystemExit:  # the shell's completion has answered
        raise
    except BaseException as error:  # a panic in an extension is no Exception
        notice(f"Error: {(problem := explained(error))}")
        code = problem.exit_code
    sys.exit(int(code or 0))


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt
