"""Changed Python that is not simply called: a default, and what other processes and the compilers run."""

import json
import subprocess
from pathlib import Path

from support.command import report_of, runner_for_one_round, write

FUNCTION = "def f(x):\n    size = {}\n    return x + size\n"
BRANCHES = "def f(x):\n    if x.dim() > 5:\n        x = x * {}\n    return x + 1\n"
DATASET = """import torch

class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return index + {}
"""


def environment(folder, python, files):
    """A virtual environment with these files, and with links to all else that `python` has."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (own,) = folder.glob("lib/*/site-packages")
    (real,) = Path(python).parents[1].glob("lib/*/site-packages")
    for name, text in files.items():
        write(own / name, text)
    for package in ("", "torch"):
        (own / package).mkdir(exist_ok=True)
        for path in (real / package).iterdir():
            is_stale = package and path.name == "__pycache__"
            if not (is_stale or (own / package / path.name).exists()):
                (own / package / path.name).symlink_to(path)
    return f"python:{folder}/bin/python"


def changed_files(tmp_path, python, old, new, *cases):
    base, head = environment(tmp_path / "base", python, old), environment(tmp_path / "head", python, new)
    runner_for_one_round("ab", "--base", base, "--head", head, *cases, "--threads=1", "--out=run", code=None)
    assert [row["error"] for row in report_of("run")["rows"] if row["error"]] == []
    return {file["path"]: file for file in report_of("run")["changed_files"]}


def test_a_default_beside_a_changed_function_has_run(tmp_path, torch_python):
    (file,) = Path(torch_python).parents[1].glob("lib/*/site-packages/torch/_tensor_str.py")
    old = file.read_text()
    new = old.replace("threshold: float = 1000", "threshold: float = 10")
    new = new.replace("PRINT_OPTS.sci_mode = sci_mode", "PRINT_OPTS.sci_mode = sci_mode or None")
    sides = ({"torch/_tensor_str.py": text} for text in (old, new))
    files = changed_files(tmp_path, torch_python, *sides, "--setup=x = torch.ones(100)", "--stmt=str(x)")
    (found,) = files.values()
    assert (found["state"], [own["name"] for own in found["definitions_used"]]) == ("ran", ["threshold"])
    assert [new.splitlines()[line - 1].strip() for line in found["lines_not_run"]] == [
        "PRINT_OPTS.sci_mode = sci_mode or None"
    ]
    assert "That includes threshold (line " in Path("run/speedup.md").read_text()


def test_a_member_that_is_overridden_elsewhere_has_not_been_seen_to_run(tmp_path, torch_python):
    code = "class Scaler:\n    factor = {}\n\n    def scaled(self, x):\n        return x * self.factor * 0\n"
    names = ("inherited", "by_a_subclass", "by_an_instance")
    sides = ({f"mylib/{name}.py": code.format(n) for name in names} for n in (1, 2))
    setup = """
import mylib.inherited, mylib.by_a_subclass, mylib.by_an_instance
class Heir(mylib.inherited.Scaler): pass
class Overriding(mylib.by_a_subclass.Scaler): factor = 5
scalers = [Heir(), Overriding(), mylib.by_an_instance.Scaler()]
scalers[2].factor = 5
"""
    files = changed_files(tmp_path, torch_python, *sides, "--setup", setup, "--stmt=[s.scaled(1) for s in scalers]")
    assert [files[f"mylib/{name}.py"]["state"] for name in names] == ["ran", "unknown", "unknown"]


def test_no_name_from_a_librarys_change_is_published(tmp_path, torch_python):
    sides = ({"mylib/__init__.py": f"ACME_PRICE = {n}\n\ndef f():\n    return ACME_PRICE * 0\n"} for n in (1, 2))
    (found,) = changed_files(tmp_path, torch_python, *sides, "--setup=import mylib", "--stmt=mylib.f()").values()
    assert (found["state"], found["definitions_used"]) == ("ran", [{"line": 1, "name": ""}])
    assert not [
        name for name in ("speedup.md", "report.html", "samples.jsonl") if "ACME" in Path("run", name).read_text()
    ]


SETUP = """
from torch.utils.data import DataLoader
from mylib import branching, compiled, forked, idle, never_loaded, method, only_compiled, only_scripted, scripted

class Model(torch.nn.Module):
    def forward(self, x):
        return method.f(x)

x = torch.ones(3)
loader = DataLoader(forked.Items(), num_workers=1, persistent_workers=True)
list(loader)
unused_loader = DataLoader(never_loaded.Items(), num_workers=1)
calls = [torch.jit.script(own) for own in (scripted.f, branching.f, Model())]
unused_script = torch.jit.script(only_scripted.f)
calls.append(torch.compile(lambda x: compiled.f(x) if x.dim() == 1 else only_compiled.f(x), backend="eager"))
calls[-1](x)
calls[-1](torch.ones(2, 2))
"""


def test_python_that_a_worker_or_a_compiler_runs_has_run(tmp_path, torch_python):
    functions = ("compiled", "idle", "method", "only_compiled", "only_scripted", "scripted")
    sources = {**dict.fromkeys(functions, FUNCTION), "branching": BRANCHES, "forked": DATASET, "never_loaded": DATASET}
    sides = (
        {"mylib/__init__.py": "", **{f"mylib/{name}.py": text.format(number) for name, text in sources.items()}}
        for number in ("2", "1 + 1")
    )
    matrix = {"axes": {"n": [1]}, "setup": SETUP, "stmt": "list(loader), [call(x) for call in calls]"}
    write(tmp_path / "m.yaml", json.dumps(matrix))
    files = changed_files(tmp_path, torch_python, *sides, "--matrix=m.yaml")
    assert {Path(path).stem: file["state"] for path, file in files.items()} == {
        "forked": "ran",
        "never_loaded": "not run",
        "scripted": "ran",
        "method": "ran",
        "only_scripted": "not run",
        "branching": "unknown",
        "compiled": "ran",
        "only_compiled": "setup",
        "idle": "not run",
    }


RECORDING = """
from mylib import dynamo_exported, exported, fx, made, plain, recorded_when_timed, traced

class Model(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.f = module.f

    def forward(self, x):
        return self.f(x)

x = torch.ones(3)
plain.f(x)
calls = [
    torch.export.export(Model(exported), (x,)).module(),
    torch._dynamo.export(Model(dynamo_exported))(x).graph_module,
    torch.fx.symbolic_trace(Model(fx)),
    torch.fx.experimental.proxy_tensor.make_fx(made.f)(x),
    torch.jit.trace(lambda x: x + traced.size(), x),
    lambda x: torch.fx.symbolic_trace(Model(recorded_when_timed))(x),
]
"""


def test_python_that_the_setup_records_is_not_said_to_have_run_only_there(tmp_path, torch_python):
    recorded = ("dynamo_exported", "exported", "fx", "made")
    sources = dict.fromkeys((*recorded, "plain", "recorded_when_timed"), FUNCTION)
    sources["traced"] = "def size():\n    return {}\n"
    sides = (
        {"mylib/__init__.py": "", **{f"mylib/{name}.py": text.format(number) for name, text in sources.items()}}
        for number in ("2", "1 + 1")
    )
    files = changed_files(tmp_path, torch_python, *sides, f"--setup={RECORDING}", "--stmt=[call(x) for call in calls]")
    assert {Path(path).stem: file["state"] for path, file in files.items()} == {
        **dict.fromkeys((*recorded, "traced"), "unknown"),
        "plain": "setup",
        "recorded_when_timed": "ran",
    }


def test_a_function_that_another_file_calls_on_import_is_not_called_not_run(tmp_path, torch_python):
    (file,) = Path(torch_python).parents[1].glob("lib/*/site-packages/torch/_utils_internal.py")
    old = file.read_text()
    new = old.replace(
        "os.path.join(torch_parent, *path_components)", "str(os.path.join(torch_parent, *path_components))"
    )
    package = "from . import idle, maker\nSIZE = maker.f(1)\n"
    sides = (
        {
            "torch/_utils_internal.py": text,
            "mylib/__init__.py": package,
            **dict.fromkeys(("mylib/idle.py", "mylib/maker.py"), FUNCTION.format(number)),
        }
        for text, number in ((old, "2"), (new, "1 + 1"))
    )
    files = changed_files(tmp_path, torch_python, *sides, "--setup=import mylib", "--stmt=torch.ones(mylib.SIZE)")
    assert {path: file["state"] for path, file in files.items()} == {
        "torch/_utils_internal.py": "unknown",
        "mylib/maker.py": "setup",  # its import is part of the setup, and so is seen
        "mylib/idle.py": "not run",
    }


def test_no_name_from_a_new_module_in_a_developers_torch_is_published(tmp_path, torch_python):
    draft = {"torch/draft.py": "ACME_PRICE = 1\n"}
    (found,) = changed_files(tmp_path, torch_python, {}, draft, "--stmt=torch.ones(1)").values()
    assert found["lines_unknown"] == [{"line": 1, "name": ""}]
