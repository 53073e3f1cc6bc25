"""Any exception as an error with a cause, a remedy and an exit code. That code is never 1, which means a regression."""

import contextlib
import errno
import platform
import tempfile
import traceback

from runner import __version__
from runner.errors import InputError, RunnerError
from runner.text import one_line, without_credentials

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_PATH = ("EACCES", "EPERM", "ENOENT", "ENOTDIR", "EISDIR", "EROFS", "EEXIST", "ENAMETOOLONG")


def explained(error: BaseException) -> RunnerError:
    if isinstance(error, RunnerError):
        return error
    if isinstance(error, OSError):
        return _refusal(error)
    if isinstance(error, MemoryError):
        return RunnerError("The runner ran out of memory.", "Free some, or choose fewer cases with --only.")
    cause = f"The runner crashed: {one_line(traceback.format_exception_only(error)[-1], 200)}"
    return RunnerError(cause, f"This is a bug. Please report it, with {_saved_details(error)}")


def _refusal(error: OSError) -> RunnerError:
    place = f" {error.filename}" if error.filename else ""
    if error.errno in _DISK_IS_FULL:
        remedy = "Free some space, for instance with `runner cache prune --all`."
        return RunnerError(f"The disk is full: cannot write{place}.", remedy)
    if errno.errorcode.get(error.errno or 0) in _BAD_PATH:
        return InputError(f"Cannot use{place}: {error.strerror}.", "Check the path and its permissions.")
    return RunnerError(f"The system refused{place}: {error.strerror or error}.")


def _saved_details(error: BaseException) -> str:
    """Among the temporary files, since the cache or what finds it may be the very thing that is broken."""
    versions = f"torch-ab-runner {__version__}, Python {platform.python_version()}, {platform.system()}\n"
    details = versions + without_credentials("".join(traceback.format_exception(error)))
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(prefix="torch-ab-crash-", suffix=".log", delete=False) as file:
            file.write(details.encode(errors="replace"))
        return f"the details in {file.name}"
    return f"these details:\n{details}"
