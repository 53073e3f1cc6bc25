"""Making a build's text safe to publish: inert in markdown, and free of local paths and host names."""

import functools
import re
import socket

from runner.text import one_line, printable, without_credentials

# An absolute path. A division such as `a / b` or `x/2`, and the path of a URL, are none.
_PATH = re.compile(r"(?<![\w.)\]/…<])(?<!:(?=//))(?:file://|~)?/(?:[^\s/'\"`,;:()<>|]+/)+([^\s/'\"`,;:()<>|]*)")
_NEEDS_ENTITIES = re.compile(r"[`|<@#\\&]")
_ACTIVE_IN_PROSE = re.compile(r"[@#]\w|://|www\.|GH-\d|[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")


@functools.cache
def _host_names() -> re.Pattern[str]:
    name = socket.gethostname()
    names = "|".join(map(re.escape, dict.fromkeys((name, name.partition(".")[0]))))
    return re.compile(rf"(?<![\w-])({names})(?![\w-])")


def without_paths(text: str) -> str:
    return _PATH.sub(r"…/\1", without_credentials(text)) if "/" in text else text


def anonymous(text: str) -> str:
    """For messages from a build, which can name the machine too."""
    return _host_names().sub("HOST", without_paths(text))


def code(text: str, most: int = 300) -> str:
    """Inline code, in which GitHub acts on no mention, reference or markup."""
    line = one_line(without_paths(text), most)
    if not _NEEDS_ENTITIES.search(line):
        return f"`{line}`" if line else ""
    return "<code>" + re.sub(r"[!-/:-@\[-`{-~]", lambda sign: f"&#{ord(sign[0])};", line) + "</code>"


def prose(text: str, most: int = 600) -> str:
    """A sentence of the runner's own, with names from elsewhere in it."""
    tokens = re.findall(r"`[\w -]+`[.,]?(?= |$)|\S+", one_line(without_paths(text), most))
    is_own_code = re.compile(r"`[\w -]+`[.,]?").fullmatch
    return " ".join(code(t) if _ACTIVE_IN_PROSE.search(t) and not is_own_code(t) else t for t in tokens)


def code_block(text: str, most: int = 6000) -> str:
    content = without_paths(printable(text)).strip()[:most]
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", content)), default=0))
    return f"{fence}\n{content}\n{fence}"
