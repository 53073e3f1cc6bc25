"""The patch's tool and loader on a miniature wheel, without the repository and the environments around them."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from runner.environments import patch
from runner.environments.patch import tool
from runner.model.frozen import content_key
from support import miniature_aten
from support.command import write
from support.miniature_aten import CAPABILITIES, FLAGS, NATIVE

_PACKAGE = """from types import SimpleNamespace
from . import _C
__config__ = SimpleNamespace(show=lambda: {config!r})
"""


class Source:
    """The miniature's source with more files, compiled once for any number of links."""

    def __init__(self, folder, more=None, flags=()):
        self.files = {**miniature_aten.SOURCES, **{NATIVE + name: text for name, text in (more or {}).items()}}
        _write_tree(self.files, folder / "tree")
        self.objects = miniature_aten.compile_objects(folder / "tree", folder / "objects", flags=flags)
        # The patches' objects, as in the runner's cache.
        self.cache = folder / "cache"
        self.cache.mkdir()


class Wheel:
    def __init__(self, source, folder, linker, flags=(), config=""):
        self._source, self._folder = source, folder
        venv.create(folder / "venv", symlinks=True)
        (self._site,) = folder.glob("venv/lib/*/site-packages")
        write(self._site / "numpy.pth", sysconfig.get_path("platlib"))
        write(self._site / "torch/__init__.py", _PACKAGE.format(config=config))
        write(self._site / "torch/_C.py", miniature_aten.EXTENSION)
        self.library = self._site / "torch/lib/libtorch_cpu.so"
        self.library.parent.mkdir()
        miniature_aten.link(source.objects, self.library, linker, flags)

    def obstacle(self):
        return self._run({"task": "describe"}, self._job_folder())["obstacle"]

    def patch(self, *edits):
        """Each edit is a file's name, a text in it and what replaces that. Returns the job's result."""
        changed = dict(self._source.files)
        for name, old, new in edits:
            assert old in changed[NATIVE + name]
            changed[NATIVE + name] = changed[NATIVE + name].replace(old, new)
        folder = self._job_folder()
        names = [name for name, _, _ in edits]
        job = {"task": "link", "compiler": "g++", "parallel": 2}
        for side, tree, files in (("originals", "original", self._source.files), ("changed", "changed", changed)):
            _write_tree(files, folder / tree)
            job[side] = [entry for name in dict.fromkeys(names) for entry in _entries(name, tree, files)]
        result = self._run(job, folder)
        for made in folder.glob("output/*.o"):
            made.replace(self._source.cache / made.name)
        if "refusal" not in result:
            shutil.copy(folder / "output/libtorch_patch.so", self.library.parent)
            write(self.library.with_name("libtorch_patch.json"), json.dumps(result))
            shutil.copy(Path(patch.__file__).with_name("loader.py"), self._site / "torch_ab_patch.py")
        return result

    def call(self, *expressions):
        """With the last patch in charge. `library` is the wheel's, and `answer` that of the miniature."""
        lines = ["import torch_ab_patch", "from torch._C import _library as library, answer"]
        lines.append(f"print([{', '.join(expressions)}])")
        return subprocess.run([self._python, "-c", "\n".join(lines)], capture_output=True, text=True, check=False)

    def answers(self, *expressions):
        result = self.call(*expressions)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    @property
    def _python(self):
        return self._folder / "venv/bin" / Path(sys.executable).name

    def _job_folder(self):
        folder = self._folder / "job"
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "output").mkdir(parents=True)
        (folder / "cached").symlink_to(self._source.cache)
        (folder / "tool").symlink_to(Path(tool.__file__).parent)
        return folder

    def _run(self, job, folder):
        write(folder / "job.json", json.dumps(job))
        subprocess.run([self._python, "-c", "from tool.job import main; main('')"], cwd=folder, check=True)
        return json.loads((folder / "output/result.json").read_text())


def _write_tree(files, folder):
    for name, text in files.items():
        write(folder / name, text)


def _entries(name, tree, files):
    variants = {name: []}
    if name.startswith("cpu/"):
        variants = {
            f"{Path(name).name}.{capability}.cpp": miniature_aten.kernel_flags(capability, own)
            for capability, own in CAPABILITIES.items()
        }
    for name_in_wheel, own in variants.items():
        yield {
            "file": f"{content_key(name_in_wheel, files[NATIVE + name])}.o",
            "source": NATIVE + name,
            "tree": tree,
            "flags": [*FLAGS, *own, "-ffunction-sections", "-g1"],
            "name_in_wheel": name_in_wheel,
            "effort": 1,
        }
