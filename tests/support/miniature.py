"""PyTorch's repository and indexes in miniature, since the real ones cannot be compiled or planted with changes."""

import shutil
from pathlib import Path

from support.git import Repo
from support.index import make_wheel

MATRIX = "name: Work\naxes: {case: [1]}\nstmt: torch.work()\n"


def costing(microseconds):
    return {"torch/cost.py": f"SECONDS = {microseconds}e-6\n"}


def kernel(expression):
    return {"torch/csrc/kernel.cpp": f'int helper();\nextern "C" int answer() {{ return {expression}; }}\n'}


class Upstream(Repo):
    def __init__(self, folder, index):
        super().__init__(folder / "pytorch")
        self.index = index
        tool = Repo(folder / "tool")
        tool.commit({"tool.h": "constexpr int from_the_submodule = 40;\n"})
        shutil.copytree(Path(__file__).with_name("miniature_source"), self.path, dirs_exist_ok=True)
        self.git("submodule", "add", tool.path, "third_party/tool")
        helper = '#include "tool.h"\nint helper() { return from_the_submodule; }\n'
        files = {"version.txt": "2.9.0a0\n", ".gitignore": "__pycache__\n", "torch/csrc/helper.cpp": helper}
        self.first = self.commit({**files, **kernel("helper() + 1"), **costing(100)})
        self.settings = {
            "TORCH_AB_TORCH_REPO": f"file://{self.path}",
            "TORCH_AB_NIGHTLY_INDEX": f"{index.url}/nightly/cpu",
            "TORCH_AB_RELEASE_INDEX": f"{index.url}/cpu",
        }

    def wheel(self, folder, version, commit, tag="py3-none-any", more=None, requires=()):
        files = {f"torch/{path.name}": path.read_text() for path in self.path.glob("torch/*.py")}
        files["torch/version.py"] = f"__version__ = {version!r}\ngit_version = {commit!r}\ndebug = False\ncuda = None\n"
        return make_wheel(folder, "torch", version, {**files, **(more or {})}, requires, tag)

    def nightly(self, date, stamped_commit=None, **options):
        synthetic = self.cut_nightly(date)
        self.wheel(self.index.root / "nightly/cpu", nightly_version(date), stamped_commit or synthetic, **options)
        return synthetic

    def release(self, version, **options):
        self.git("tag", "--annotate", "--message", version, f"v{version}")
        self.wheel(self.index.root / "cpu", f"{version}+cpu", self.git("rev-parse", "main"), **options)

    def vision(self, index, version, torch):
        make_wheel(self.index.root / index, "torchvision", version, {"torchvision/__init__.py": ""}, [f"torch{torch}"])


def nightly_version(date, series="2.9.0"):
    return f"{series}.dev{date.replace('-', '')}+cpu"
