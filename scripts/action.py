"""The measuring step of action.yml."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

_RUNNER = (sys.executable, "-I", "-m", "runner")  # -I, or a `runner` folder in the checkout would be imported
_LARGEST_SUMMARY_BYTES = 1 << 20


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
        return 2
    code = subprocess.run([*_RUNNER, "ab", *words, f"--out={folder}"], check=False).returncode
    append("GITHUB_OUTPUT", f"exit-code={code}\n".encode())
    if (folder / "speedup.md").exists():
        summary = (folder / "speedup.md").read_bytes()
        if len(summary) > _LARGEST_SUMMARY_BYTES:
            summary = subprocess.check_output([*_RUNNER, "comment", str(folder), "--pr=1", "--dry-run"])
        append("GITHUB_STEP_SUMMARY", summary)
    return code


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper()}", "")


if __name__ == "__main__":
    sys.exit(main())
