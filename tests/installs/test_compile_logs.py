"""A compile that repeats a withheld value leaves it neither in its log nor in its error."""

from support.command import runner
from support.library import pyproject, write_all

REPEATING = "import os, sys\nsys.exit('error: cannot use ' + os.environ['LICENCE'])\n"


def check(words, cache):
    error = runner("build", *words, "--backend=local", "--build-env=LICENCE=elderflower", code=3).err
    logs = "".join(path.read_text() for path in cache.glob("logs/*"))
    for text in (error, logs):
        assert ("cannot use ***" in text, "elderflower" in text) == (True, False)


def test_that_of_torch(upstream, empty_cache):
    check([upstream.commit({"setup.py": REPEATING})], empty_cache)


def test_that_of_a_library(upstream, empty_cache, tmp_path):
    upstream.release("2.8.0")
    library = write_all(tmp_path / "mylib", {"pyproject.toml": pyproject(), "setup.py": REPEATING, "a.cpp": ""})
    check(["2.8.0", f"--with={library}"], empty_cache)
