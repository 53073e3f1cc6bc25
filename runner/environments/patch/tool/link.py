"""Links the recompiled files into a library, and writes down what `loader.py` must do and check."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from typing import Any

from . import BrokenSource, Refusal
from .elf import FUNCTION, STRONG
from .takeover import Takeover, is_kernel_slot

LIBRARY = "libtorch_patch.so"
_PAGE = 4096
# The very copies that the wheel runs with. The compiler's own may be newer.
_RUNTIMES = ("libc10.", "libgomp", "libstdc++", "libgcc_s")
_NOT_COMPILED = "The patch has no kernels for the CPU capability {}. Start a new run with TORCH_AB_ALL_CAPABILITIES=1."


def link(takeover: Takeover, compiler: str, output: Path) -> dict[str, Any]:
    wheel = takeover.wheel
    jumps = {**takeover.jumps(), **takeover.barred_entries()}
    emptied = [name for name in (*takeover.removed, *takeover.barred) if is_kernel_slot(name)]
    exports = takeover.exports() | set(emptied)
    Path("glue.s").write_text(_glue(takeover, jumps, emptied, compiler))
    listed = "".join(f"  {name};\n" for name in sorted({*exports, "torch_ab_jumps"}))
    Path("exports.map").write_text(f"{{ global:\n{listed}local: *; }};\n")
    Path("layout.ld").write_text(_layout(takeover))
    command = [
        *(compiler, "-shared", "-nodefaultlibs", "-o", output / LIBRARY, *(f.path for f in takeover.changed), "glue.s"),
        "-Wl,-T,layout.ld,--version-script=exports.map,-z,defs,-z,now,-z,noexecstack,--no-as-needed",
        f"-Wl,-soname,{LIBRARY},-rpath,$ORIGIN:$ORIGIN/../../torch.libs",
        # With libtorch_python, all of torch is loaded behind the patch, and in its usual order.
        *wheel.path.parent.glob("libtorch_python.so"),
        *(wheel.path, *_runtimes(wheel.path), "-lm", "-lpthread", "-lc", "-lgcc"),
    ]
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    print(result.stdout)
    if missing := re.search(r"undefined reference to [`'](.*)'", result.stdout):
        raise Refusal(f"{_user_of_missing(takeover, result.stdout)} needs {missing[1]}, which the wheel does not offer")
    if result.returncode:
        raise BrokenSource(result.stdout)
    return {"jumps": list(jumps), "references": takeover.watched_references(exports)}


def demangled(text: str, compiler: str) -> str:
    command = [binutil("c++filt", compiler), "--no-params"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, errors="replace").stdout


def binutil(name: str, compiler: str) -> str:
    """They come with the linker."""
    return re.sub(r"[gc]\+\+[^/]*$", name, compiler)


def _layout(takeover: Takeover) -> str:
    """Each function starts where the wheel's does within its page. Moving a hot loop can change its time by a tenth.

    So the recompiled base runs as the wheel does, and an edit does not move the functions that it leaves alone.
    """
    lines = [
        f". += ({address % _PAGE} - ABSOLUTE(.)) & {_PAGE - 1}; {file.path}({section})"
        for (file, section), address in sorted(takeover.places_in_wheel().items(), key=lambda item: item[1])
    ]
    return f"SECTIONS {{ .functions ALIGN({_PAGE}) : {{\n" + "\n".join(lines) + "\n} } INSERT AFTER .text;\n"


def _runtimes(library: Path) -> list[str]:
    found = re.findall(r"=> (/.*) \(0x", subprocess.check_output(["ldd", str(library)], errors="replace"))
    return [path for path in found if Path(path).name.startswith(_RUNTIMES)]


def _user_of_missing(takeover: Takeover, errors: str) -> str:
    return next((file.source for file in takeover.changed if file.path.name in errors), "the change")


def _glue(takeover: Takeover, jumps: dict[int, str], emptied: list[str], compiler: str) -> str:
    """A hidden function lies at a fixed distance from an exported one, so the dynamic loader can find it too."""
    anchor = next(
        symbol
        for name, symbol in takeover.wheel.exported.items()
        if (symbol.kind, symbol.binding) == (FUNCTION, STRONG) and name.startswith("_ZN2at")
        if name not in takeover.new and name not in takeover.old
    )
    code, data = [".text"], ['.section .data.rel.ro,"aw"', ".balign 8"]
    for name, address in sorted(takeover.borrowed_functions().items()):
        code += [f".globl {name}", f".hidden {name}", f".type {name},@function", f"{name}: jmp *.Lat{name}(%rip)"]
        data.append(f".Lat{name}: .quad {anchor.name}{address - anchor.address:+d}")
    # Whatever still reaches a removed function, or a skipped capability, must stop, and not run the old code.
    stops = {name: _NOT_COMPILED.format(capability) for name, capability in takeover.barred.items()}
    removed = list(takeover.removed)
    for name, readable in zip(removed, demangled("\n".join(removed), compiler).splitlines()):
        stops[name] = re.sub(
            r'["%\\]', "", f"The change removes {readable[:300]}, but the rest of torch still calls it."
        )
    for name, message in stops.items():
        code += [f".Lgone{name}: push %rax", "mov $1, %edi", f"lea .Lwhy{name}(%rip), %rsi", "xor %eax, %eax"]
        code += ["call errx@PLT", f'.Lwhy{name}: .string "{message}"']
    for name in emptied:
        data += [f".globl {name}", f".type {name},@object", f".size {name},8", f"{name}: .quad .Lgone{name}"]
    data += [".globl torch_ab_jumps", f"torch_ab_jumps: .quad {anchor.name}{-anchor.address:+d}"]
    data += [f".quad {'.Lgone' if name in stops else ''}{name}" for name in jumps.values()]
    return "\n".join([*code, *data, ""])
