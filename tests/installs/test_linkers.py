"""Patches of libraries that GNU ld, gold and lld really linked, each in several ways."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from runner.environments.patch.flags import capabilities_of
from runner.environments.patch.tool.obstacles import CAPABILITIES
from support import miniature_aten, needs
from support.command import runner_here, write
from support.miniature_aten import DATE, LINKERS, NATIVE, edited
from support.patch_job import Source, Wheel

_HEADER = '#include <ATen/native/Stub.h>\n#define APART __attribute__((noipa))\n#define ENTRY extern "C" API int\n'
_LONG = 'asm(".fill 16, 1, 0x90");'
_COUNTER = "namespace sdp { struct Counter { int next() const { static int n; return ++n; } }; }"
_INITIALISER = "#include <cstdlib>\nstatic int value = std::rand(); APART __attribute__((used)) static void f() {}"
_TEMPLATES = f"""
template <class T> APART T plain(T value) {{ {_LONG} return value + 100; }}
template <class T> APART __attribute__((cold)) T cold(T value) {{ {_LONG} return value + 200; }}
template <class T> APART __attribute__((hot)) T hot(T value) {{ {_LONG} return value + 300; }}
template int plain(int); template int cold(int); template int hot(int);
"""
_FILES = {
    "Early.cpp": _INITIALISER,
    "Templates.cpp": f"{_TEMPLATES} APART __attribute__((used)) static void landmark() {{}}",
    "OnlyTemplates.cpp": f"namespace only {{ {_TEMPLATES} }}",
    "Users.cpp": """
        #define USE template <class T> T plain(T); template <class T> T cold(T); template <class T> T hot(T); \\
            static int sum() { return plain(0) + cold(0) + hot(0); }
        USE
        namespace only { USE }
        ENTRY templates() { return sum() * 1000 + only::sum(); }
        template <class T> T tiny(T);
        API int tiny_export();
        ENTRY tiny_ones() { return tiny(0) * 10 + tiny_export(); }
    """,
    # Cold functions are not padded, so a jump would reach into the next.
    "Tiny.cpp": """template <class T> __attribute__((cold)) T tiny(T) { return 1; }
        template int tiny(int); template long tiny(long);""",
    "TinyExport.cpp": """__attribute__((cold)) API int tiny_export() { return 1; }
        __attribute__((cold)) API int next_export() { return 7; }""",
    "HiddenStart.cpp": "int hidden_start() { return 1; }",
    "ExportedStart.cpp": "API int exported_start() { return 1; }",
    "Registry.cpp": "extern API int entries; static struct Entry { Entry() { entries += 1; } } entry;",
    "Counter.cpp": f"{_COUNTER} ENTRY one() {{ return sdp::Counter().next() + 1; }}",
    "Pointed.cpp": "int pointed = 1;",
    "Visible.cpp": "API int visible = 1;",
    "Others.cpp": f"""{_COUNTER} ENTRY two() {{ return sdp::Counter().next(); }}
        int hidden_start(); API int exported_start(); API int kept = hidden_start() + exported_start();
        API int entries;
        extern int pointed; API int* pointer = &pointed;
        extern API int visible; ENTRY read_visible() {{ return visible; }}""",
    "Zealous.cpp": _INITIALISER,
}
_CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
_WIDTHS = {"default": 1, "avx2": 8, "avx512": 16}
_KERNELS = [name for name in _WIDTHS if {"avx2": "avx2", "avx512": "avx512f"}.get(name, "sse2") in _CPU_FLAGS]
_KEEP_IN = "{ global: answer; templates; _ZN2at6native12DispatchStub*; _ZN2at5enrolEv; local: *; };"


def compiled(folder, files, flags=()):
    needs.program("g++")
    return Source(folder, {name: _HEADER + text for name, text in files.items()}, flags)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("source"), _FILES)


@pytest.fixture(scope="module")
def in_sections(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("in-sections"), _FILES, ["-ffunction-sections", "-fdata-sections"])


def check_that_all_new_code_runs(wheel):
    assert wheel.obstacle() == ""
    result = wheel.patch(
        ("cpu/ScaleKernel.cpp", "* 10", "* 11"),
        ("Plain.cpp", "4", "5"),
        ("Hidden.cpp", "20", "21"),
        ("Hidden.cpp", "300", "400"),
        ("Templates.cpp", "00;", "01;"),
        ("OnlyTemplates.cpp", "00;", "02;"),
    )
    assert "refusal" not in result
    assert wheel.answers(*(f"answer({name!r})" for name in _KERNELS)) == [11 * _WIDTHS[name] for name in _KERNELS]
    others = ("answer('plain')", "answer('calling')", "library.templates()", "answer('shape')")
    assert wheel.answers(*others) == [5, 421, 603_606, 610]


def putting_first(linker, functions, folder):
    """The flag for a list of prioritised functions. gold puts them last instead."""
    if linker == "lld":
        listed = write(folder / "order", "\n".join(functions))
        return f"-Wl,--symbol-ordering-file={listed}"
    sections = [f".text.{name}" for name in functions]
    if linker == "gold":
        listed = write(folder / "order", "\n".join(sections))
        return f"-Wl,--section-ordering-file={listed}"
    script = subprocess.check_output(["ld.bfd", "-shared", "--verbose"], text=True).split("=" * 50)[1]
    script = re.sub(r"(\.text +:\s+\{)", rf"\1 *({' '.join(sections)})", script)
    return f"-Wl,-T,{write(folder / 'order', script)}"


@pytest.mark.parametrize("linker", ["gold", "lld"])
def test_a_commit_takes_the_patch_route_on_such_a_nightly(aten, tmp_path, linker):
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects", linker=linker))
    commit = aten.commit(
        {**edited(aten, "cpu/ScaleKernel.cpp", "* 10", "* 11"), **edited(aten, "Hidden.cpp", "20", "21")}
    )
    pins = json.loads(runner_here("build", commit, "--json").out)
    assert pins["route"] == "patch"
    probe = "from torch._C import answer; print(answer('default'), answer('calling'))"
    assert subprocess.check_output([pins["environment"], "-c", probe], text=True).split() == ["11", "321"]


@pytest.mark.parametrize("linker", LINKERS)
def test_every_way_into_the_changed_code_reaches_the_new_one(source, tmp_path, linker):
    wheel = Wheel(source, tmp_path, linker)
    check_that_all_new_code_runs(wheel)
    wheel.patch(("Caller.cpp", "+ inst", "* inst"))  # it calls two functions that the wheel does not export
    assert wheel.answers("answer('calling')") == [6000]
    wheel.patch(("Hidden.cpp", "hidden_helper", "renamed"))
    assert "removes at::native::hidden_helper" in wheel.call("answer('calling')").stderr


@pytest.mark.parametrize(
    ("linker", "flags"),
    [
        *((linker, "--gc-sections,-Bsymbolic-functions,-z,now") for linker in LINKERS),
        *((linker, "-z,keep-text-section-prefix,--emit-relocs") for linker in ("gold", "lld")),
    ],
)
def test_also_with_a_section_for_each_function(in_sections, tmp_path, linker, flags):
    check_that_all_new_code_runs(Wheel(in_sections, tmp_path, linker, [f"-Wl,{flags}"]))


@pytest.mark.parametrize("linker", LINKERS)
def test_also_where_a_list_moves_a_template_away_from_its_file(in_sections, tmp_path, linker):
    order = putting_first(linker, ["_ZN2at6native12instantiatedIiEET_S2_", "_Z5plainIiET_S0_"], tmp_path)
    check_that_all_new_code_runs(Wheel(in_sections, tmp_path, linker, [order]))


@pytest.mark.parametrize("linker", LINKERS)
def test_also_where_a_version_script_keeps_symbols_in(source, tmp_path, linker):
    wheel = Wheel(source, tmp_path, linker, [f"-Wl,--version-script={write(tmp_path / 'exports', _KEEP_IN)}"])
    check_that_all_new_code_runs(wheel)
    assert "shares the variable visible" in wheel.patch(("Visible.cpp", "1", "2"))["refusal"]


@pytest.mark.parametrize("linker", LINKERS)
def test_each_trap_rules_the_patch_out_and_is_not_blamed_on_the_wheel(source, tmp_path, linker):
    wheel = Wheel(source, tmp_path, linker)
    traps = {
        ("Helpers.cpp", "7", "8"): "shares the variable at::native::limit",
        ("Pointed.cpp", "1", "2"): "shares the variable pointed",
        ("Counter.cpp", "1;", "2;"): "shares the variable sdp::Counter::next",
        ("HiddenStart.cpp", "1", "2"): "another file calls hidden_start",
        ("ExportedStart.cpp", "1", "2"): "another file calls exported_start",
        ("Registry.cpp", "1", "2"): "uses entries when torch is loaded",
        ("Tiny.cpp", "1", "2"): "too short to be redirected",
    }
    for edit, words in traps.items():
        result = wheel.patch(edit)
        assert words in result.get("refusal", ""), edit
        assert result["is_the_wheels"] is False


@pytest.mark.parametrize(
    ("linker", "flags", "packed"),
    [
        ("bfd", "-z,pack-relative-relocs", True),
        ("lld", "--pack-dyn-relocs=relr", True),
        ("lld", "--no-relax", False),
    ],
)
def test_traps_are_found_through_packed_relocations_and_the_got(source, tmp_path, linker, flags, packed):
    wheel = Wheel(source, tmp_path, linker, [f"-Wl,{flags}"])
    assert (b".relr.dyn" in wheel.library.read_bytes()) == packed
    assert "another file calls hidden_start" in wheel.patch(("HiddenStart.cpp", "1", "2"))["refusal"]
    assert "shares the variable pointed" in wheel.patch(("Pointed.cpp", "1", "2"))["refusal"]
    assert "shares the variable at::native::limit" in wheel.patch(("Helpers.cpp", "7", "8"))["refusal"]


@pytest.mark.parametrize("linker", LINKERS)
def test_an_exported_symbol_counts_as_replaced_only_if_the_wheel_looks_it_up(source, tmp_path, linker):
    short, variable = ("TinyExport.cpp", "1", "2"), ("Visible.cpp", "1", "2")
    wheel = Wheel(source, tmp_path / "usual", linker)
    wheel.patch(short, variable)
    assert wheel.answers("library.tiny_ones()", "library.read_visible()") == [12, 2]
    listed = write(tmp_path / "list", "{ _ZN2at6native12DispatchStub*; };")
    bound = Wheel(source, tmp_path / "bound", linker, [f"-Wl,-Bsymbolic,--dynamic-list={listed}"])
    assert "too short to be redirected" in bound.patch(short)["refusal"]
    assert "shares the variable visible" in bound.patch(variable)["refusal"]


@pytest.mark.parametrize("linker", LINKERS)
def test_a_wheel_that_no_patch_fits_says_so_before_and_after_a_compile(source, tmp_path, linker):
    reasons = {"-s": "no symbol table", "-Wl,-x": "which file each function is from", "-Wl,-Bsymbolic": "-Bsymbolic"}
    for flag, words in reasons.items():
        wheel = Wheel(source, tmp_path / flag, linker, [flag])
        obstacle = wheel.obstacle()
        assert words in obstacle
        assert wheel.patch(("Plain.cpp", "4", "5")) == {"refusal": obstacle, "is_the_wheels": True}


def test_so_does_one_that_was_optimised_as_a_whole(source, tmp_path):
    whole = compiled(tmp_path, {}, ["-flto", "-g"])
    for linker in ("bfd", "gold"):  # lld cannot load GCC's plugin
        assert "link-time optimisation" in Wheel(whole, tmp_path / linker, linker, ["-flto", "-g"]).obstacle()
    config = "Build settings: BLAS_INFO=mkl, CXX_FLAGS= -O2 -fprofile-use=/data -fPIC, LAPACK_INFO=mkl"
    assert "-fprofile-use" in Wheel(source, tmp_path / "guided", "bfd", config=config).obstacle()


@pytest.mark.parametrize("linker", ["gold", "lld"])
def test_folded_functions_never_give_one_file_the_code_of_another(tmp_path, linker):
    twin = "APART int {0}() {{ " + _LONG + " return 1; }}"
    files = {
        "First.cpp": twin.format("first"),
        "Second.cpp": twin.format("second"),
        "Both.cpp": "int first(), second(); ENTRY both() { return first() * 10 + second(); }",
    }
    folded = Wheel(compiled(tmp_path / "few", files, ["-ffunction-sections"]), tmp_path, linker, ["-Wl,--icf=all"])
    result = folded.patch(("First.cpp", "return 1", "return 2"))
    assert "shares its code with a function of another file" in result["refusal"]
    assert result["is_the_wheels"]
    # lld folds no function that another library could take over.
    same = "template <class T> API T same(T) { return 1; } template int same(int); template unsigned same(unsigned);"
    exported = {"Same.cpp": same}
    flags = ["-Wl,--icf=all,-Bsymbolic-functions"]
    assert "--icf" in Wheel(compiled(tmp_path / "many", exported), tmp_path / "many", linker, flags).obstacle()


def test_code_that_was_reordered_across_files_is_the_wheels_obstacle(tmp_path):
    functions = " ".join(f"APART __attribute__((used)) static int {name}() {{ return 1; }}" for name in "az")
    source = compiled(tmp_path, {"cpu/PairKernel.cpp": functions}, ["-ffunction-sections"])
    assert Wheel(source, tmp_path / "usual", "gold").obstacle() == ""
    assert "reordered" in Wheel(source, tmp_path / "sorted", "gold", ["-Wl,--sort-section=name"]).obstacle()


def test_a_file_that_a_list_breaks_up_is_refused_as_the_wheels_fault(in_sections, tmp_path):
    wheel = Wheel(in_sections, tmp_path, "gold", [putting_first("gold", ["templates"], tmp_path)])
    result = wheel.patch(("Users.cpp", "1000", "2000"))
    assert "does not lie in one piece" in result["refusal"]
    assert result["is_the_wheels"]


def test_the_tool_knows_the_capabilities_that_the_runner_compiles():
    assert capabilities_of(f"{NATIVE}cpu/ScaleKernel.cpp") == CAPABILITIES


def test_bytes_that_only_look_like_the_distance_to_a_hidden_array_are_no_use_of_it(tmp_path):
    files = {
        "Table.cpp": "int table[1 << 22]; ENTRY first() { return table[0] + 1; }",
        # The operand of a movabs, which reads as 8 MiB from RIP.
        "Lookalike.cpp": 'ENTRY other() { asm(".byte 0x48, 0xb8, 5, 0, 0, 0x80, 0, 0, 0, 0" ::: "rax"); return 0; }',
    }
    edit = ("Table.cpp", "+ 1", "+ 2")
    wheel = Wheel(compiled(tmp_path / "alone", files), tmp_path / "alone", "bfd")
    assert "refusal" not in wheel.patch(edit)
    files["User.cpp"] = "extern int table[]; ENTRY last() { return table[4000000]; }"
    shared = Wheel(compiled(tmp_path / "shared", files), tmp_path / "shared", "bfd")
    assert "shares the variable table" in shared.patch(edit)["refusal"]
