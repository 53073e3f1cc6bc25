"""The measuring step of action.yml."""

import os
import shlex
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

_RUNNER = (sys.executable, "-I", "-m", "runner")  # -I, or a `runner` folder in the checkout would be imported
_LARGEST_SUMMARY_BYTES = 1 << 20
_BAD_INPUT, _INFRASTRUCTURE = 2, 3


def append(variable: str, content: bytes) -> None:
    with open(os.environ[variable], "ab") as stream:
        stream.write(content)


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="torch-ab-run-", dir=os.environ["RUNNER_TEMP"]))
    append("GITHUB_OUTPUT", f"folder={folder}\n".encode())
    given = [(name, line.strip()) for name in ("base", "head", "matrix") for line in _input(name).splitlines()]
    words = [f"--{name}={value}" for name, value in given if value]
    try:
        words += shlex.split(_input("options"))
    except ValueError as error:
        print(f"Error: `options` cannot be read: {error}.", file=sys.stderr)
        append("GITHUB_OUTPUT", f"exit-code={_BAD_INPUT}\n".encode())
        return _BAD_INPUT
    # What follows `--` belongs to a script.
    words.insert(words.index("--") if "--" in words else len(words), f"--out={folder}")
    environment = {"TORCH_AB_PUBLIC_LOG": "1", **os.environ}
    code = subprocess.run([*_RUNNER, "ab", *words], env=environment, check=False).returncode
    has_report = (folder / "speedup.md").exists()
    if code < 0 or (code == 1 and not has_report):  # it was killed, or Python could not even start it
        code = _INFRASTRUCTURE
    append("GITHUB_OUTPUT", f"exit-code={code}\n".encode())
    if has_report:
        _summarize(folder)
    if (folder / "run.json").exists():
        _export(folder)
    return code


def _export(folder: Path) -> None:
    """Only this copy is uploaded. The run's own folder has its data files and its logs."""
    public = folder.with_name(f"{folder.name}-public")
    if subprocess.run([*_RUNNER, "export", str(folder), f"--out={public}"], check=False).returncode:
        print("Warning: the run could not be exported, so nothing is uploaded.", file=sys.stderr)
    else:
        append("GITHUB_OUTPUT", f"public-folder={public}\n".encode())


def _summarize(folder: Path) -> None:
    """The run's own exit code stands, whatever becomes of its summary."""
    try:
        summary = (folder / "speedup.md").read_bytes()
        if len(summary) > _LARGEST_SUMMARY_BYTES:
            summary = subprocess.check_output([*_RUNNER, "comment", str(folder), "--pr=1", "--dry-run"])
        append("GITHUB_STEP_SUMMARY", summary)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Warning: the step summary could not be written: {error}", file=sys.stderr)


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper()}", "")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:  # Python's own code for this is 1, which means a regression
        traceback.print_exc()
        sys.exit(_INFRASTRUCTURE)
