"""A `libtorch_cpu.so` in miniature, linked as PyTorch's is, with each thing that a patch can get wrong."""

import subprocess

from support import needs
from support.command import write

DATE, NATIVE = "2026-12-01", "aten/src/ATen/native/"
CAPABILITIES = {"DEFAULT": [], "AVX2": ["-mavx2"], "AVX512": ["-mavx512f"]}
FLAGS = ("-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden")
LINKERS = ("bfd", "gold", "lld")
_NATIVE_FILES = {
    "Stub.h": """#pragma once
#define API __attribute__((visibility("default")))
namespace at::native {
using Kernel = int (*)();
template <class Tag> struct DispatchStub { static API Kernel DEFAULT, AVX2, AVX512; };
struct API scale_stub;
}
#define REGISTER(stub, kernel) \\
  template <> at::native::Kernel API at::native::DispatchStub<at::native::stub>::CPU_CAPABILITY = kernel;
""",
    "cpu/Width.h": """#pragma once
#if defined(CPU_CAPABILITY_AVX512)
constexpr int width = 16;
#elif defined(CPU_CAPABILITY_AVX2)
constexpr int width = 8;
#else
constexpr int width = 1;
#endif
""",
    "cpu/ScaleKernel.cpp": """#include <ATen/native/Stub.h>
#include "Width.h"
static int scale() { return width * 10; }
REGISTER(scale_stub, scale)
""",
    "Shape.h": """#pragma once
namespace at::native {
struct Shape { int rows = 2, columns = 3; };
__attribute__((noipa)) inline int area(const Shape& shape) { return shape.rows * shape.columns; }
int perimeter(const Shape& shape);
}
""",
    "Area.cpp": """#include <ATen/native/Shape.h>
#include <ATen/native/Stub.h>
namespace at::native {
API int shape_op() { Shape shape; return area(shape) * 100 + perimeter(shape); }
}
""",
    "Perimeter.cpp": """#include <ATen/native/Shape.h>
int at::native::perimeter(const Shape& shape) { return 2 * (shape.rows + shape.columns) + area(shape) * 0; }
""",
    "Helpers.cpp": """#include <ATen/native/Stub.h>
namespace at::native {
int limit = 7;
API int exported_op() { return 1; }
}
""",
    "Hidden.cpp": """namespace at::native {
int hidden_helper() { return 20; }
template <class T> T instantiated(T value) { return value + 300; }
template int instantiated<int>(int);
}
""",
    "Caller.cpp": """#include <ATen/native/Stub.h>
namespace at::native {
int hidden_helper();
template <class T> T instantiated(T);
API int calling_op() { return hidden_helper() + instantiated(0); }
}
""",
    "Plain.cpp": """#include <ATen/native/Stub.h>
namespace at::native {
API int plain_op() { return 4; }
}
""",
    "Shared.h": "#pragma once\nconstexpr int shared = 1;\n",
}
_ENTRY = """#include <ATen/native/Shared.h>
#include <ATen/native/Stub.h>
namespace at {
static int count;
API int enrol() { return ++count; }
namespace native { API int shape_op(), exported_op(), calling_op(), plain_op(); extern int limit; }
}
using namespace at::native;
using Stub = DispatchStub<scale_stub>;
extern "C" API int answer(int which) {
  switch (which) {
    case 0: return Stub::DEFAULT();
    case 1: return Stub::AVX2();
    case 2: return Stub::AVX512();
    case 3: return shape_op();
    case 4: return exported_op();
    case 5: return calling_op();
    case 6: return plain_op();
    default: return limit * shared;
  }
}
"""
SOURCES = {NATIVE + name: text for name, text in _NATIVE_FILES.items()} | {"aten/src/ATen/Entry.cpp": _ENTRY}
EXTENSION = """import ctypes, pathlib
NAMES = ["default", "avx2", "avx512", "shape", "exported", "calling", "plain", "limit"]
_library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("lib") / "libtorch_cpu.so"))
def answer(name):
    return _library.answer(NAMES.index(name))
"""
ANSWERS = {
    "default": 10,
    "avx2": 80,
    "avx512": 160,
    "shape": 610,
    "exported": 1,
    "calling": 320,
    "plain": 4,
    "limit": 7,
}


def add_aten(upstream):
    package = (upstream.path / "torch/__init__.py").read_text().replace("import cost,", "import _C, cost,")
    return upstream.commit({**SOURCES, "torch/_C.py": EXTENSION, "torch/__init__.py": package})


def edited(upstream, name, old, new):
    text = (upstream.path / NATIVE / name).read_text()
    assert old in text
    return {NATIVE + name: text.replace(old, new)}


def library(upstream, folder, capabilities=CAPABILITIES, link_flags=(), linker="bfd", compile_flags=()):
    """The wheel's files that are not in the repository."""
    objects = compile_objects(upstream.path, folder, capabilities, compile_flags)
    link(objects, folder / "libtorch_cpu.so", linker, link_flags)
    return {"torch/lib/libtorch_cpu.so": (folder / "libtorch_cpu.so").read_bytes()}


def compile_objects(tree, folder, capabilities=CAPABILITIES, flags=()):
    """In the order of the link."""
    source = tree / "aten/src"
    units = [(path, []) for path in (source / "ATen/Entry.cpp", *sorted(source.glob("ATen/native/*.cpp")))]
    for name, own in capabilities.items():
        for kernel in source.glob("ATen/native/cpu/*.cpp"):
            copy = write(folder / f"{kernel.name}.{name}.cpp", f'#include "{kernel}"\n')
            units.append((copy, kernel_flags(name, own)))
    for path, own in units:
        subprocess.run(["g++", *FLAGS, *flags, *own, f"-I{source}", "-c", path], cwd=folder, check=True)
    return [folder / f"{path.stem}.o" for path, _ in units]


def kernel_flags(capability, own):
    return [*own, "-O3", f"-DCPU_CAPABILITY={capability}", f"-DCPU_CAPABILITY_{capability}"]


def link(objects, target, linker="bfd", flags=()):
    needs.program(f"ld.{linker}")
    command = ["g++", "-shared", f"-fuse-ld={linker}", f"-Wl,-soname,{target.name}", *flags, "-o", target, *objects]
    subprocess.run(command, check=True)
