"""Every report format, by its name. A new format is a renderer and a line here."""

from collections.abc import Callable

from runner.analysis.comparison import Comparison
from runner.report import data, html, markdown, text

RENDERERS: dict[str, Callable[[Comparison], str]] = {
    "md": markdown.render,
    "text": text.render,
    "json": data.render_json,
    "csv": data.render_csv,
    "html": html.render,
}
