"""What the reports of `compare` and `tune` share. Each is one HTML file, which loads and runs nothing."""

from __future__ import annotations

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from coterie._foundation.contrast import from_difference
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._tables.writing import atomic_replace

# A longer text is shown by its start and its end. These are in characters.
MAX_TEXT = 3000
_TEXT_HEAD = 2000
_TEXT_TAIL = 990

_PLOT_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",  # Text is left to the browser, which has fonts for every script.
    "svg.hashsalt": "coterie",  # The same figures always give the same file.
    "text.parse_math": False,  # A dollar sign in an arm's name does not begin a formula.
    "font.size": 11,
}
_DARK_PLOT_STYLE = {
    **dict.fromkeys(["figure.facecolor", "axes.facecolor"], "#101318"),
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], "#e4e8ef"
    ),
}
_NO_METADATA = {"Date": None, "Creator": None, "Type": None, "Format": None}
_PICTURE = Markup(
    '<picture><source media="(prefers-color-scheme: dark)" srcset="data:image/svg+xml;base64,{dark}">'
    '<img alt="{description} The table below has the figures." src="data:image/svg+xml;base64,{light}">'
    "</picture>"
)


def write_page(path: Path, package: str, **variables: Any) -> None:
    """Render the template `report.html` of a package to a file."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["excerpt"] = _excerpt
    template = environment.from_string(files(package).joinpath("report.html").read_text(encoding="utf-8"))
    style_sheet = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    with atomic_replace(path) as scratch:
        scratch.write_text(template.render(style_sheet=style_sheet, **variables), encoding="utf-8")


def picture(draw: Callable[[], Figure], description: str) -> Markup:
    """Return the HTML of a plot, which follows the reader's choice of light or dark."""
    light = b64encode(plot_svg(draw)).decode()
    dark = b64encode(plot_svg(draw, is_dark=True)).decode()
    return _PICTURE.format(light=light, dark=dark, description=description)


def plot_svg(draw: Callable[[], Figure], *, is_dark: bool = False) -> bytes:
    svg = io.BytesIO()
    style: Any = _PLOT_STYLE | _DARK_PLOT_STYLE if is_dark else _PLOT_STYLE
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
        draw().savefig(svg, format="svg", metadata=_NO_METADATA)
    return svg.getvalue()


def _excerpt(value: Any, others: Iterable[Any] = ()) -> str:
    """Return a value as text. Of a long one, keep its ends, and the place where it parts from the others."""
    text = escape_for_terminal(as_text(value))
    if len(text) <= MAX_TEXT:
        return text
    text = from_difference(text, (escape_for_terminal(as_text(other)) for other in others), MAX_TEXT)
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:_TEXT_HEAD]}\n[...]\n{text[-_TEXT_TAIL:]}"
