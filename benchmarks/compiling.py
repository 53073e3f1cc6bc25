"""Real PyTorch through the full compile: one commit, a second from ccache, and `runner ab` on the two.

It takes Debian's source of 2.6.0 with Debian's libraries in place of the submodules. To fit on two cores, it has the
smallest configuration, no optimisation, and Clang with large precompiled headers, which is four times as fast as GCC.
So it shows that the route works, and says nothing of a kernel's speed.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import edits
from runner.services import network

_IMAGE = "torch-ab-runner/debian-libraries"
_LIBRARIES = (
    "libcpuinfo-dev libcpp-httplib-dev libeigen3-dev libflatbuffers-dev libfmt-dev libfp16-dev libfxdiv-dev libonnx-dev"
    " libprotobuf-dev libprotoc-dev libpsimd-dev libpthreadpool-dev libsleef-dev nlohmann-json3-dev protobuf-compiler"
    " pybind11-dev"
)
_DOCKERFILE = f"""FROM torch-ab-runner/base:latest
COPY certificates.pem /tmp/
RUN apt="apt-get -qq -o Acquire::https::CaInfo=/tmp/certificates.pem --no-install-recommends" \\
 && $apt update && $apt install python3-dev && sed -i 'p; s/bookworm/trixie/' /etc/apt/sources.list \\
 && $apt update && $apt install -t trixie clang-19 lld-19 libomp-19-dev {_LIBRARIES}
VOLUME /work/source
"""
_OFF = "DISTRIBUTED FBGEMM ITT KINETO MKLDNN NNPACK NUMA PYTORCH_QNNPACK TENSORPIPE VALGRIND XNNPACK"
_FLAGS = {
    **{f"USE_{name}": "0" for name in _OFF.split()},
    "USE_SYSTEM_LIBS": "1",
    "BUILD_FUNCTORCH": "0",
    "ONNX_NAMESPACE": "onnx",
    "CC": "clang-19",
    "CXX": "clang++-19",
    "CXXFLAGS": "-w -Wno-everything -fclang-abi-compat=17 -Xclang -fno-pch-timestamp",
    "LDFLAGS": "-fuse-ld=lld",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "USE_PRECOMPILED_HEADERS": "1",
    **dict.fromkeys(("CMAKE_C_FLAGS_RELEASE", "CMAKE_CXX_FLAGS_RELEASE"), "-O0 -DNDEBUG"),
}
# Debian installs the libraries for the whole system, and generates one header again. A wheel does neither.
_FOR_A_WHEEL = (
    ("cmake/Dependencies.cmake", 'set(CMAKE_INSTALL_RPATH "")', 'set(CMAKE_INSTALL_RPATH "${_rpath_portable_origin}")'),
    ("CMakeLists.txt", 'SOVERSION to the shared objects" ON', 'SOVERSION to the shared objects" OFF'),
    ("CMakeLists.txt", "set(CMAKE_VERBOSE_MAKEFILE ON)", ""),
    ("tools/setup_helpers/cmake.py", "'-v']", "'-k', '0']"),
    ("torch/csrc/jit/serialization/mobile_bytecode_generated.h", "static_assert(", "static_assert(true || "),
)
_HEADERS = (
    "ATen/ATen.h ATen/TensorIterator.h ATen/core/dispatch/Dispatcher.h torch/library.h torch/csrc/autograd/function.h"
    " torch/csrc/jit/api/module.h torch/csrc/jit/ir/ir.h"
)
_PYTHON_HEADERS = f"torch/csrc/python_headers.h {_HEADERS} torch/csrc/jit/python/pybind_utils.h"


def _precompiled(headers: str) -> str:
    return " ".join(f'"$<$<COMPILE_LANGUAGE:CXX>:{header}>"' for header in headers.split())


def _without_them(place: str, *files: str) -> tuple[str, str]:
    """Some files do not compile with the precompiled headers."""
    return place, f"set_source_files_properties({' '.join(files)} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)\n{place}"


_CLASHING = (
    *(f"../aten/src/ATen/{name}.cpp" for name in ("native/PixelShuffle", "native/TensorTransformations")),
    "../aten/src/ATen/core/TensorMethods.cpp",
    "${CMAKE_BINARY_DIR}/aten/src/ATen/UfuncCPU_add.cpp",
)
# The runner does not let ccache take precompiled headers, since it can then miss a changed #define. Here none changes.
_CACHING_HEADERS = 'os.environ["CCACHE_SLOPPINESS"] += ",pch_defines"\nos.environ["CCACHE_DEPEND"] = "1"\n'
_FOR_SPEED = (
    ("tools/setup_helpers/env.py", "IS_WINDOWS =", f"{_CACHING_HEADERS}IS_WINDOWS ="),
    ("cmake/public/utils.cmake", ">>>:-O2>", ">>>:-O0>"),
    ("cmake/Codegen.cmake", 'OPT_FLAG "-O3 "', 'OPT_FLAG "-O0 "'),
    ("cmake/Codegen.cmake", '${EXTRA_FLAGS}")\n    endf', '${EXTRA_FLAGS}" SKIP_PRECOMPILE_HEADERS ON)\n    endf'),
    ("cmake/Codegen.cmake", "CXX_AVX512_FOUND)", "FALSE)"),
    ("cmake/Codegen.cmake", "CXX_AVX2_FOUND)", "FALSE)"),
    ("caffe2/CMakeLists.txt", _precompiled("ATen/core/ATen_pch.h"), _precompiled(f"ATen/core/ATen_pch.h {_HEADERS}")),
    ("torch/CMakeLists.txt", _precompiled("ATen/ATen.h"), _precompiled(_PYTHON_HEADERS)),
    ("caffe2/CMakeLists.txt", *_without_them("# Exclude some files from using PCH", *_CLASHING)),
    ("torch/CMakeLists.txt", *_without_them("# Required workaround for generated", "csrc/utils/object_ptr.cpp")),
)


def _commit(tree: Path, message: str) -> None:
    git = ["git", "-C", str(tree), "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    subprocess.run([*git, "add", "--all", "--force"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--message", message], check=True)


def _make_source(checkout: Path, packaging: Path, tree: Path) -> None:
    subprocess.run(["git", "clone", "--quiet", checkout, tree], check=True)
    subprocess.run(["git", "-C", tree, "remote", "remove", "origin"], check=True)
    subprocess.run(["tar", "-xf", packaging, "--no-same-owner", "-C", tree], check=True)
    for name in (tree / "debian/patches/series").read_text().split():
        subprocess.run(["git", "-C", tree, "apply", "-C1", f"debian/patches/{name}"], check=True)
    for path, old, new in (*_FOR_A_WHEEL, *_FOR_SPEED):
        (tree / path).write_text((tree / path).read_text().replace(old, new))
    _commit(tree, "Take Debian's libraries in place of the submodules")
    for path, text in edits.three_times(tree, "roll").items():
        (tree / path).write_text(text)
    _commit(tree, "Make roll do its work three times")


def _timed(title: str, *words: str | Path) -> None:
    started, flags = time.monotonic(), [f"--build-env={name}={value}" for name, value in _FLAGS.items()]
    subprocess.run([sys.executable, "-m", "runner", *words, "--backend=docker", *flags], stdout=sys.stderr, check=True)
    print(f"{title}: {(time.monotonic() - started) / 60:.1f} min", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a git repository of Debian's pytorch_2.6.0+dfsg.orig.tar.xz")
    parser.add_argument("packaging", type=Path, help="the debian.tar.xz that goes with it in Debian 13")
    parser.add_argument("--out", type=Path, default=Path("results/compiling"), help="the same one goes on from ccache")
    arguments = parser.parse_args()
    (image := (out := arguments.out.resolve()) / "image").mkdir(parents=True, exist_ok=True)
    (image / "Dockerfile").write_text(_DOCKERFILE)
    (image / "certificates.pem").write_bytes(network.certificates())
    subprocess.run(["docker", "build", "--network=host", f"--tag={_IMAGE}", image], stdout=sys.stderr, check=True)
    if not (tree := out / "pytorch").exists():
        _make_source(arguments.checkout.resolve(), arguments.packaging.resolve(), tree)
    os.environ.update(TORCH_AB_TORCH_REPO=str(tree), TORCH_AB_BASE_IMAGE=_IMAGE)
    (matrix := out / "operators.yaml").write_text(edits.OPERATORS)
    _timed("The first commit", "build", "git:HEAD~1", "--matrix", matrix)
    _timed("The second commit", "build", "git:HEAD", "--matrix", matrix)
    _timed("The comparison", "ab", "--base=git:HEAD~1", "--head=git:HEAD", "--matrix", matrix, "--out", out / "run")


if __name__ == "__main__":
    main()
