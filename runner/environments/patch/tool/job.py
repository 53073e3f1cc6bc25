"""The entry point: carries out `job.json` in the current folder, and leaves `result.json` in `output`."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from . import BrokenSource, Refusal, UnfitWheel, obstacles, skipped, traps
from .elf import STRONG
from .library import WheelLibrary
from .lines import write_lines
from .link import binutil, demangled, link
from .objects import CompiledFile, capability_of
from .takeover import Takeover, global_names

_TORCH = Path(sysconfig.get_path("platlib"), "torch")
_LIBRARY = _TORCH / "lib/libtorch_cpu.so"
_OUTPUT = Path("output")
_QNNPACK = "aten/src/ATen/native/quantized/cpu/qnnpack"


def main(compilers: str) -> None:
    job = json.loads(Path("job.json").read_bytes())
    if job["task"] == "describe":
        result = _describe_wheel()
    else:
        compiler = os.path.join(compilers, job["compiler"])
        Path("wheel").symlink_to(_TORCH / "include")
        try:
            _compile_missing([*job["changed"], *job["originals"]], compiler, job["parallel"])
            result = _link_or_ask_for_more(job, compiler)
        except Refusal as refusal:
            result = {"refusal": demangled(str(refusal), compiler), "is_the_wheels": isinstance(refusal, UnfitWheel)}
        except BrokenSource as error:
            print(demangled(str(error), compiler))
            raise SystemExit(1) from None
    (_OUTPUT / "result.json").write_text(json.dumps(result))


def _describe_wheel() -> dict[str, Any]:
    import torch

    settings = "".join(path.read_text() for path in _TORCH.glob("share/cmake/Torch/TorchConfig.cmake"))
    standard = re.search(r"(?:CXX_STANDARD |-std=c\+\+)(\d\d)", settings)
    config = torch.__config__.show()
    return {
        "config": config,
        "standard": standard[1] if standard else "17",
        "has_fbgemm_headers": (_TORCH / "include/fbgemm").is_dir(),
        "obstacle": _obstacle(re.split(r"[\s,]+|CXX_FLAGS=", config)),
    }


def _obstacle(flags: list[str]) -> str:
    """Why no file can be patched into this wheel. Empty if nothing is known to stand in the way."""
    try:
        obstacles.check(WheelLibrary(_LIBRARY), flags)
    except UnfitWheel as refusal:
        return str(refusal)
    return ""


def _path_of(entry: dict[str, Any]) -> Path:
    cached = Path("cached", entry["file"])
    return cached if cached.exists() else _OUTPUT / str(entry["file"])


def _compile_missing(entries: list[dict[str, Any]], compiler: str, parallel: int) -> None:
    missing = list({entry["file"]: entry for entry in entries if not _path_of(entry).exists()}.values())
    missing.sort(key=lambda entry: -entry["effort"])
    failures = []
    with ThreadPoolExecutor(parallel) as pool:
        running = {pool.submit(_compile, entry, compiler): entry for entry in missing}
        for done, future in enumerate(as_completed(running), 1):
            if future.cancelled():
                continue
            entry = running[future]
            print(f"[{done}/{len(missing)}] {entry['name_in_wheel']}", flush=True)
            if errors := future.result():
                failures.append((entry, errors))
                # The unchanged files go on, since they tell whose fault it is.
                for other in running:
                    if running[other]["tree"] == "changed" or entry["tree"] == "original":
                        other.cancel()
    if failures:
        raise _blame(*min(failures, key=lambda failure: failure[0]["tree"] != "original"))


def _command(entry: dict[str, Any], compiler: str) -> list[str]:
    """Paths are relative, so that equal sources give equal objects."""
    folders = ["-Iaten/src", "-I.", f"-I{_QNNPACK}/include", f"-I{_QNNPACK}/src"]
    folders += ["-I../wheel", "-I../wheel/torch/csrc/api/include", "-isystem", "../third_party"]
    return [compiler, *entry["flags"], *folders, entry["source"]]


def _compile(entry: dict[str, Any], compiler: str) -> str:
    """Returns the errors."""
    target = Path(entry["file"]).resolve()
    command = [*_command(entry, compiler), "-c", "-o", str(target)]
    result = subprocess.run(command, cwd=entry["tree"], stderr=subprocess.PIPE, errors="replace")
    if result.returncode:
        return result.stderr or f"{entry['source']}: the compiler ended with code {result.returncode}"
    target.rename(_OUTPUT / target.name)
    return ""


def _blame(entry: dict[str, Any], errors: str) -> Exception:
    header = re.search(r"fatal error: (\S+): No such file", errors)
    if header and (entry["tree"] == "original" or not header[1].startswith(("ATen/", "c10/"))):
        start = "even unchanged, " if entry["tree"] == "original" else ""
        return Refusal(f"{start}{entry['source']} needs the header {header[1]}, which the wheel lacks")
    if Path("third_party/fbgemm/declarations").exists() and re.search(r"error: .*fbgemm", errors):
        return Refusal(f"{entry['source']} needs FBGEMM's headers, which the wheel lacks and which cannot be fetched")
    if entry["tree"] == "changed" or re.search("Killed signal|No space left", errors):
        return BrokenSource(errors)
    print(errors)
    first = next((line for line in errors.splitlines() if "error" in line), errors)
    return Refusal(f"even unchanged, {entry['source']} does not compile against the wheel's headers ({first[:200]})")


def _link_or_ask_for_more(job: dict[str, Any], compiler: str) -> dict[str, Any]:
    try:
        return _link(job, compiler)
    except Refusal as refusal:
        if isinstance(refusal, UnfitWheel) or not job.get("skipped"):
            raise
        # The skipped objects may be what stands in the way. If not, the patch of all is refused too.
        return {"needs_all_capabilities": demangled(str(refusal), compiler)}


def _link(job: dict[str, Any], compiler: str) -> dict[str, Any]:
    originals, changed = (
        [CompiledFile(_path_of(entry), entry["source"], entry["name_in_wheel"]) for entry in job[side]]
        for side in ("originals", "changed")
    )
    wheel = WheelLibrary(_LIBRARY, global_names(originals, changed))
    obstacles.check(wheel, [flag for entry in (*job["originals"], *job["changed"]) for flag in entry["flags"]])
    not_compiled = {capability_of(entry["name_in_wheel"]) for entry in job.get("skipped", ())}
    takeover = Takeover(wheel, originals, changed, binutil("objdump", compiler), not_compiled)
    if not_compiled:
        skipped.check(takeover, job, compiler, lambda entry: _command(entry, compiler))
    traps.check(takeover)
    equal, total = takeover.equal_sizes()
    version = subprocess.check_output([compiler, "--version"], errors="replace").splitlines()[0]
    linked = link(takeover, compiler, _OUTPUT)
    write_lines((file.source for file in changed), compiler, _OUTPUT)
    return {
        **linked,
        "compiler": ("clang " if "clang" in version else "GCC ") + re.findall(r"\d+\.\d+\.\d+", version)[-1],
        "functions": total,
        "functions_of_equal_size": equal,
        "notes": [demangled(note, compiler)[:400] for note in (*_same_code(takeover), *_defined_twice(takeover)[:3])],
    }


def _same_code(takeover: Takeover) -> list[str]:
    """An object is named after its inputs, so one of another name came from other source."""
    old, new = takeover.originals, takeover.changed
    if [file.path for file in old] == [file.path for file in new] or len(old) != len(new):
        return []
    if any(one.without_line_numbers() != other.without_line_numbers() for one, other in zip(old, new)):
        return []
    return ["The changed C++ compiles to the same code as before. It may lie under an #if that is off in this wheel."]


def _defined_twice(takeover: Takeover) -> list[str]:
    notes = {
        file.source: f"{file.source} defines {name}, which the wheel has from a file that was not changed."
        for name, (file, symbol) in takeover.new.items()
        if symbol.binding == STRONG and name not in takeover.old
        if name in takeover.wheel.exported and takeover.wheel.exported[name].binding == STRONG
    }
    return [f"{note} The new one was measured, but a full build would not link." for note in notes.values()]
