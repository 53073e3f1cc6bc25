"""Builds of each kind that reach a real compile of several minutes, and ways to kill the runner meanwhile."""

import fcntl
import io
import os
import pty
import signal
import subprocess
import tarfile
import termios

from support import miniature_aten
from support.command import COMMAND, STARTED, wait_for
from support.library import pyproject, write_all
from support.miniature_aten import DATE, NATIVE

# It is silent, so no broken pipe ends it.
_SLOW_CODE = """
constexpr long spin(long sum) { for (int step = 0; step < 200000; ++step) sum += step; return sum; }
""" + "".join(f"static_assert(spin({number}));\n" for number in range(1000))
# As ninja does, it gives the compiler a process group of its own.
_COMPILING = "import os, subprocess\nsubprocess.run(['g++', '-std=c++17', '-c', 'slow.cpp'], preexec_fn=os.setpgrp)\n"
KILLS = ("SIGKILL", "SIGTERM", "Ctrl-C", "closed terminal")


def patch(upstream, folder):
    """This and the others return the words for `runner build`."""
    miniature_aten.add_aten(upstream)
    upstream.nightly(DATE, more=miniature_aten.library(upstream, folder / "objects"))
    return [upstream.commit({f"{NATIVE}Slow.cpp": _SLOW_CODE})]


def full_compile(upstream, folder):
    return [upstream.commit({"setup.py": _COMPILING, "slow.cpp": _SLOW_CODE})]


def library(upstream, folder):
    upstream.release("2.8.0")
    files = {"pyproject.toml": pyproject(), "setup.py": _COMPILING, "slow.cpp": _SLOW_CODE}
    return ["2.8.0", f"--with={write_all(folder / 'mylib', files)}"]


def install(upstream, folder, backend=_COMPILING):
    """torch requires a source package, which the installer builds."""
    project = '[build-system]\nrequires = []\nbuild-backend = "slow_backend"\nbackend-path = ["."]\n'
    project += '[project]\nname = "slow"\nversion = "1.0"\n'
    files = {"pyproject.toml": project, "slow_backend.py": backend, "slow.cpp": _SLOW_CODE}
    upstream.release("2.7.5", requires=["slow"])  # a version that no other test has left among the engine's layers
    with tarfile.open(upstream.index.root / "cpu/slow-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"slow-1.0/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return ["2.7.5"]


def kill_during(words, is_compiling, kill):
    """Starts the build at a terminal, and returns once the runner has ended."""
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    process = subprocess.Popen(
        [*COMMAND, "build", *words], start_new_session=True, preexec_fn=_take_the_terminal, **streams
    )
    STARTED.append(process)
    os.set_blocking(terminal, False)
    with open(terminal, "r+b", buffering=0) as screen, open(its_end, "rb"):
        shown = bytearray()

        def has_ended():
            shown.extend(b"" if screen.closed else screen.read() or b"")
            return process.poll() is not None

        wait_for(lambda: has_ended() or is_compiling())
        assert not has_ended(), shown.decode(errors="replace")
        if kill == "Ctrl-C":
            screen.write(b"\x03")
        elif kill == "closed terminal":
            screen.close()
        else:
            os.killpg(process.pid, getattr(signal, kill))
        wait_for(has_ended, seconds=60)


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGHUP):  # the tests may run in the background, or under nohup
        signal.signal(number, signal.SIG_DFL)
