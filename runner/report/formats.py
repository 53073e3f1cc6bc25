"""Every report format, by its name. A new format is a renderer and a line here."""

from collections.abc import Callable

from runner.report import compare_table, data, html, markdown
from runner.report.model import Comparison

RENDERERS: dict[str, Callable[[Comparison], str]] = {
    "md": markdown.render,
    "text": compare_table.render,
    "json": data.render_json,
    "csv": data.render_csv,
    "html": html.render,
}
