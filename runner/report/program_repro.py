"""The part of a repro script that runs a program up to one of its timings, and there hands over to `measure`."""

import ast
import pprint
import re

from runner.model.harmless import HIDDEN, shown_arguments, split_arguments
from runner.model.matrix import Case, Variant
from runner.model.program import Program
from runner.report import repro_parts as parts
from runner.worker.programs.folder import FROM_PYTHONPATH, FROM_THE_PROJECT
from runner.worker.programs.reading.loops import HOOKS
from runner.worker.programs.reading.source import Source, blocks_of

_MODULES = ("builtins", "ctypes", "importlib.util", "inspect", "re", "runpy", "struct", "textwrap", "time", "types")
_SHELL = re.compile(r"\bget_ipython\(")


class ProgramRepro:
    def __init__(self, case: Case) -> None:
        assert case.matrix.program and case.timing
        self._program, self._timing = case.matrix.program, case.timing
        self._stack = list(self._timing.stack)
        # Of a folder of operators, the others are left out.
        others = set(self._program.entries) - {self._timing.line} if self._program.kind == "operators" else set()
        self.files = {name: content for name, content in case.matrix.files.items() if name not in others}
        self._sources = {name: self._source_of(name) for name in self._program.modules}
        if self.can_stop and self._timing.timer == "clock":
            self._mark_the_line()
        self.files.update({name: text.encode() for name, text in self._sources.items()})

    @property
    def can_stop(self) -> bool:
        timing = self._timing
        texts = (timing.code, timing.between, *timing.variables, *timing.variables.values())
        return bool(timing.timer) and not any(HIDDEN in text for text in texts)

    def timed(self, variant: Variant) -> tuple[Variant, str]:
        """As a matrix would have it, and the work between two calls."""
        timing = self._timing
        last = ast.parse(timing.code).body[-1]
        output = ast.unparse(last.targets[0]) if isinstance(last, ast.Assign) else ""
        between = timing.between.replace(f"{HOOKS}.as_in_the_loop()", "torch.enable_grad()")
        return variant.replace(stmt=timing.code, output=output), between

    def code(self, measuring: str) -> list[str]:
        """`measuring` defines `measure`."""
        steps = self._steps()
        text = "\n".join([parts.MEASURE, *steps])
        modules = [name for name in _MODULES if re.search(rf"\b{name.partition('.')[0]}\.", text)]
        return [f"import {', '.join(modules)}", measuring, *steps]

    def _steps(self) -> list[str]:
        program, timing = self._program, self._timing
        folders = [name for name in (FROM_PYTHONPATH, FROM_THE_PROJECT) if any(f.startswith(name) for f in self.files)]
        start = [f"sys.path += map(os.path.abspath, {folders})"] * bool(folders) + [_arguments(program)]
        if program.kind == "pytest_suite":
            tests = [timing.key] if timing.key else list(program.entries)
            return [*start, (parts.SUITE if self.can_stop else parts.WHOLE_SUITE).format(tests=tests)]
        if not self.can_stop:
            whole = parts.WHOLE_SCRIPT.format(file=self._entry, run=self._run, line=timing.line or "its end")
            return [*start, *_protected(self._shell()), whole]
        if program.kind == "operators":
            return [parts.OPERATOR.format(file=timing.line, **timing.variables)]
        place = parts.PLACE.format(lines=self._stack, variables=pprint.pformat(timing.variables, sort_dicts=False))
        return [*start, place, *self._stand_ins(), parts.SCRIPT.format(file=self._entry, run=self._run)]

    @property
    def _entry(self) -> str:
        return self._timing.line if self._program.kind == "operators" and self._timing.key else self._program.entries[0]

    @property
    def _run(self) -> str:
        if self._program.kind == "script" and "/" in self._entry:
            module = self._entry.removesuffix(".py").replace("/", ".")
            return f'runpy.run_module({module!r}, run_name="__main__", alter_sys=True)'
        return 'sys.path.insert(0, os.path.dirname(sys.argv[0]))\nrunpy.run_path(sys.argv[0], run_name="__main__")'

    def _stand_ins(self) -> list[str]:
        text = "\n".join(self._sources.values())
        found = [parts.TIMEIT] * (self._timing.timer == "timeit" or bool(re.search(r"timeit[.(]|Timer\(", text)))
        found += [parts.DO_BENCH] * ("do_bench" in text and "triton" in text)
        found += self._shell()
        return [*_protected(found), *[parts.CLOCK] * (self._timing.timer == "clock")]

    def _shell(self) -> list[str]:
        text = "\n".join(self._sources.values())
        stop = parts.STOP_AT_A_MAGIC * (self.can_stop and self._timing.timer == "magic")
        found = [parts.SHELL.format(stop=stop)] * bool(_SHELL.search(text))
        return found + [parts.IPYTHON] * bool(found and re.search(r"(?m)^\s*(from|import) IPython", text))

    def _source_of(self, name: str) -> str:
        """As plain Python, with the paths that the run gave it in place of the user's."""
        try:
            text = "\n".join(Source(name, self.files[name]).lines).rstrip("\n") + "\n"
        except (SyntaxError, ValueError):  # a module that the script never imports may be of any age
            text = self.files[name].decode(errors="replace")
        for path, inside in self._program.moved.items():
            text = text.replace(f'"{path}"', repr(inside)).replace(f"'{path}'", repr(inside))
        # It is written as UTF-8, whatever it declares.
        return re.sub(r"\A((?:.*\n)?[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", text)

    def _mark_the_line(self) -> None:
        name, _, number = self._timing.stack[-1].rpartition(":")
        line, lines = int(number), self._sources[name].split("\n")
        statements = [
            n for n in ast.walk(ast.parse(self._sources[name])) if isinstance(n, ast.stmt) and n.lineno == line
        ]
        text = lines[line - 1].encode()  # columns count bytes
        if simple := [own.col_offset for own in statements if not blocks_of(own)]:
            lines[line - 1] = (text[: min(simple)] + b"stop_for_the_row(); " + text[min(simple) :]).decode()
        else:
            lines.insert(line - 1, text[: len(text) - len(text.lstrip())].decode() + "stop_for_the_row()")
            self._stack = [_moved_down(place, name, line) for place in self._stack]
        self._sources[name] = "\n".join(lines)


def _protected(stand_ins: list[str]) -> list[str]:
    """Without any, the script runs as it would for its author."""
    return [*stand_ins, parts.PROTECTION] if stand_ins else []


def _moved_down(place: str, file: str, new_line: int) -> str:
    name, _, line = place.rpartition(":")
    return f"{name}:{int(line) + 1}" if name == file and int(line) > new_line else place


def _arguments(program: Program) -> str:
    """With `***` in the place of a withheld one it would time something else."""
    code = f"ARGUMENTS = {pprint.pformat(shown_arguments(program), width=110, compact=True)}\n"
    starts = {position: start for position, (start, value) in enumerate(split_arguments(program)) if value}
    if not starts:
        return code
    words = " ".join(shown_arguments(program))
    message = f"The script ran with: {words}\nGive the value of each *** after this file's name, in that order."
    return code + parts.WITHHELD.format(starts=starts, message=message)
