"""Every report format, by its name. A new format is a renderer and a line here."""

from collections.abc import Callable

from runner.analysis.comparison import Comparison
from runner.report import data, html, markdown, text
from runner.report.masking import masked

_RENDERERS: dict[str, Callable[[Comparison], str]] = {
    "md": markdown.render,
    "text": text.render,
    "json": data.render_json,
    "csv": data.render_csv,
    "html": html.render,
}


def _scanning(render: Callable[[Comparison], str]) -> Callable[[Comparison], str]:
    return lambda comparison: render(masked(comparison))


RENDERERS = {name: _scanning(render) for name, render in _RENDERERS.items()}
