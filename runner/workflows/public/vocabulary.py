"""The words that say nothing about a user: those of our own messages, and the common ones of Python's and torch's."""

import functools
import re
import signal
from pathlib import Path

_HERE = Path(__file__).resolve().parent
# The code whose sentences become a run's errors and notes.
_SPEAKERS = (
    "worker/**/*.py",
    "measure/**/*.py",
    "environments/worker.py",
    "cases/program/*.py",
    "workflows/explore/*.py",
)


@functools.cache
def own_words() -> frozenset[str]:
    """Read from our texts, so that no new message can come out garbled."""
    package = _HERE.parents[1]
    words = {own.name.lower() for own in signal.Signals}
    for path in (path for pattern in _SPEAKERS for path in package.glob(pattern)):
        code = re.sub(r'(?s)""".*?"""|(?m:^ *#.*?$)', "", path.read_text(encoding="utf-8"))
        for text in re.findall(r'"[^"\n]*"', code):
            words.update(re.findall(r"[a-z]+", text.lower()))
    return frozenset(words)


@functools.cache
def common_words() -> frozenset[str]:
    return own_words() | frozenset((_HERE / "vocabulary.txt").read_text(encoding="utf-8").split())
