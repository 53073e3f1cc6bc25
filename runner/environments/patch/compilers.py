"""The wheel's own GCC, from conda-forge. Another version alone can change a kernel's time fourfold."""

import asyncio
import shutil
from pathlib import Path

from runner.console import Progress
from runner.errors import ServiceError
from runner.leases import hold
from runner.scratch import cache_dir, exclusive, scratch_dir
from runner.settings import setting
from runner.text import one_line, without_credentials

PROGRAM = "bin/x86_64-conda-linux-gnu-g++"


class CompilerUnavailable(ServiceError):
    pass


def folder_of(version: str) -> Path:
    return cache_dir("compilers") / f"gcc-{version}"


def fetch_gcc(version: str) -> Path:
    """`version` is MAJOR.MINOR. Where that is not to be had, the newest of that major version."""
    folder = folder_of(version)
    hold(folder.name)
    with exclusive(folder.name, f"GCC {version}"):
        if not folder.exists():
            with Progress(f"Fetching GCC {version}, which built the wheel"), scratch_dir() as scratch:
                asyncio.run(_install(version, scratch))
                _trim(scratch / "gcc")
                (scratch / "gcc").rename(folder)
    folder.touch()  # its last use
    return folder


def _trim(prefix: Path) -> None:
    """Half of its size is of no use in compiling C++."""
    for folder in (prefix / "share", *prefix.glob("*/sysroot/usr/share"), *prefix.glob("*/sysroot/**/lib64/locale")):
        shutil.rmtree(folder, ignore_errors=True)
    for program in (*prefix.glob("libexec/**/lto1"), *prefix.glob("libexec/**/cc1")):
        program.unlink()


async def _install(version: str, scratch: Path) -> None:
    import rattler

    major = version.partition(".")[0]
    # The C library of the manylinux images in which PyTorch used that GCC.
    glibc = "2.17" if int(major) < 11 else "2.28"
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0"))
        for name, number in (("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0"))
    ]
    gateway = rattler.Gateway(cache_dir=scratch / "listings")
    for wanted in (version, major):
        try:
            packages = await rattler.solve(
                [setting("CONDA_CHANNEL", "conda-forge")],
                [f"gxx_impl_linux-64 {wanted}.*", f"sysroot_linux-64 {glibc}.*"],
                gateway,
                platforms=["linux-64", "noarch"],
                virtual_packages=system,
            )
            await rattler.install(
                packages,
                scratch / "gcc",
                cache_dir=scratch / "packages",
                platform=rattler.Subdir("linux-64"),
                execute_link_scripts=False,
                show_progress=False,
            )
            return
        except Exception as error:  # rattler's errors have no common base
            reason = one_line(without_credentials(str(error)), 160)
            shutil.rmtree(scratch / "gcc", ignore_errors=True)
    raise CompilerUnavailable(f"GCC {major}, which built the wheel, cannot be fetched: {reason}")
