"""Compiles as PyTorch does in the ways that matter: C++ with a submodule, and the commit stamped in."""

import os
import pathlib
import subprocess

from setuptools import Distribution, setup


class Compiled(Distribution):
    def has_ext_modules(self):
        return True


commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
version = f"2.9.0a0+git{commit[:7]}"
pathlib.Path("torch/version.py").write_text(
    f"__version__ = {version!r}\ngit_version = {commit!r}\ndebug = False\ncuda = None\n"
)
compiler = os.environ.get("CXX", "g++")
flags = ["-fPIC", "-O2", "-Ithird_party/tool", *os.environ.get("KERNEL_FLAGS", "").split()]
if os.environ.get("USE_PRECOMPILED_HEADERS"):
    subprocess.run([compiler, *flags, "-xc++-header", "-c", "torch/csrc/all.h", "-otorch/csrc/all.h.gch"], check=True)
    flags += ["-include", "torch/csrc/all.h", "-Werror=invalid-pch"]
for name in ("kernel", "helper"):
    subprocess.run([compiler, *flags, "-c", f"torch/csrc/{name}.cpp", "-o", f"{name}.o"], check=True)
subprocess.run([compiler, "-shared", "kernel.o", "helper.o", "-o", "torch/libkernel.so"], check=True)
setup(name="torch", version=version, packages=["torch"], package_data={"torch": ["*.so"]}, distclass=Compiled)
