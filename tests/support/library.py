"""A small library to give with `--with`. Its `ANSWER` says which copy a side has."""

from support.command import write
from support.git import Repo


def pyproject(*dependencies, name="mylib", more=""):
    system = '[build-system]\nrequires = ["setuptools", "torch==0.1"]\nbuild-backend = "setuptools.build_meta"\n'
    return f'{system}[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {list(dependencies)}\n{more}'


def answering(answer):
    return {"mylib/__init__.py": f"ANSWER = {answer}\n"}


def write_all(folder, files):
    for name, text in files.items():
        write(folder / name, text)
    return folder


class LibraryRepo(Repo):
    def __init__(self, path, files=None):
        super().__init__(path)
        self.first = self.commit(files or {"pyproject.toml": pyproject(), **answering(1)})
        self.url = f"git+file://{path}"
