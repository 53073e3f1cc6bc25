"""A run compiles kernels only for the CPU capabilities that it can use, and never runs the old code of another."""

import json
import subprocess
from pathlib import Path

import pytest

from runner.environments.backends import HOST, Backends
from runner.environments.patch.capabilities import best_of_this_processor
from runner.environments.provision import provision
from runner.workflows.pinning import pinned_builds
from runner.workflows.request import RunRequest
from support import miniature_aten
from support.command import runner_here
from support.miniature_aten import DATE, NATIVE, edited
from support.routes import branch

pytestmark = pytest.mark.skipif(best_of_this_processor() == "default", reason="these run AVX2 kernels")

KERNEL = "cpu/ScaleKernel.cpp"
ONLY_AVX2 = (("ATEN_CPU_CAPABILITY", "avx2"),)
# `shared` has no capability in its name, so every kernel calls the default object's copy, where the width is 1.
_SHARING = """#include <ATen/native/Stub.h>
#include "Width.h"
#define APART __attribute__((noipa))
#define LONG asm(".fill 16, 1, 0x90");
namespace at::native {
APART inline int shared() {
  LONG
  int value = width * 100;
#ifdef CPU_CAPABILITY_DEFAULT
  value += 2;
#endif
  return value;
}
inline namespace CPU_CAPABILITY { APART int named() { LONG return 3; } }
APART static int helper() { LONG return 4; }
static int scale() { return shared() + helper() * 1000; }
}
REGISTER(scale_stub, scale)
"""
_DEFAULT_ONLY = """#ifdef CPU_CAPABILITY_DEFAULT
namespace at::native { APART int generic() { LONG return helper(); } }
#endif
"""


def publish(aten, tmp_path, kernel, caller):
    """`caller` is what an ordinary file answers."""
    declared = "int generic(); namespace DEFAULT { int named(); }\nAPI int plain_op"
    (plain,) = edited(aten, "Plain.cpp", "API int plain_op", declared).values()
    aten.commit({NATIVE + KERNEL: kernel, f"{NATIVE}Plain.cpp": plain.replace("return 4", f"return {caller}")})
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))


def built(repo, files):
    """The capabilities of both sides, and the head's interpreter."""
    sources = {"stmt": "1"}
    request = RunRequest(base="nightly", heads=(branch(repo, files),), env=ONLY_AVX2, sources=sources, backend=HOST)
    backends = Backends()
    base, head = pinned_builds(request, backends)
    assert base.recompiled.capabilities == head.recompiled.capabilities
    return head.recompiled.capabilities, provision(head, backends[HOST]).reference


def ask(python, name):
    command = [python, "-c", f"import torch; print(torch._C.answer({name!r}))"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else int(result.stdout)


def test_only_what_the_run_can_use_is_compiled_and_another_kernel_stops_the_process(nightly, capsys):
    change = edited(nightly, KERNEL, "* 10", "* 11")
    capabilities, python = built(nightly, change)
    assert capabilities == ("AVX2",)
    assert "Compiling 2 objects" in capsys.readouterr().err
    assert ask(python, "avx2") == 88
    assert "no kernels for the CPU capability DEFAULT" in ask(python, "default")
    assert "no kernels for the CPU capability AVX512" in ask(python, "avx512")
    # A build that may be for another machine is not served from the cache by that one.
    whole = json.loads(runner_here("build", branch(nightly, change), "--json").out)["environment"]
    assert ask(whole, "default") == 11


def test_a_function_that_all_capabilities_share_runs_as_in_a_full_build(aten, tmp_path):
    publish(aten, tmp_path, _SHARING, "DEFAULT::named()")
    capabilities, python = built(aten, edited(aten, KERNEL, "return 4", "return 5"))
    assert (capabilities, ask(python, "avx2")) == (("AVX2",), 5102)
    assert "no kernels for the CPU capability DEFAULT" in ask(python, "plain")


@pytest.mark.parametrize(
    ("old", "new", "answer", "cause"),
    [
        ("width * 100", "width * 200", 4202, "share one copy"),
        ("value += 2", "value += 3", 4103, "an edit for another capability"),
        (
            "static int scale() { return ",
            "APART inline int added() { return width; }\nstatic int scale() { return added() + ",
            4103,
            "share one copy",
        ),
    ],
    ids=["edited", "edited for the default alone", "new"],
)
def test_a_change_to_a_shared_function_compiles_all(aten, tmp_path, capsys, old, new, answer, cause):
    publish(aten, tmp_path, _SHARING, "4")
    capabilities, python = built(aten, edited(aten, KERNEL, old, new))
    assert (capabilities, ask(python, "avx2")) == ((), answer)
    assert cause in capsys.readouterr().err


def test_a_function_that_only_the_default_object_has_compiles_all(aten, tmp_path, capsys):
    publish(aten, tmp_path, _SHARING + _DEFAULT_ONLY, "generic()")
    capabilities, python = built(aten, edited(aten, KERNEL, "return 4", "return 5"))
    assert (capabilities, ask(python, "plain")) == ((), 5)
    assert "generic only for another capability" in capsys.readouterr().err


def test_a_worker_with_another_capability_is_refused_before_it_measures(aten, tmp_path):
    package = (aten.path / "torch/__init__.py").read_text()
    aten.commit({"torch/__init__.py": package.replace("GCC 12.2", r"GCC 12.2\n  - CPU capability usage: NO AVX")})
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    sides = ("--base=nightly", "--head", branch(aten, edited(aten, KERNEL, "* 10", "* 11")))
    err = runner_here("ab", *sides, "--stmt=1", "--env=ATEN_CPU_CAPABILITY=avx2", "--out=run", code=3).err
    assert "runs with the CPU capability DEFAULT, but was compiled only for AVX2" in err
    assert "TORCH_AB_ALL_CAPABILITIES=1" in err
    stored = json.loads(Path("run/run.json").read_text())["builds"]
    assert [build["recipe"]["recompiled"]["capabilities"] for build in stored] == [["AVX2"]] * 2
