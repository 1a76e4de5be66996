"""Rendering the Jinja templates in `pages/`, and the filters and functions that they use."""

from __future__ import annotations

import re
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import is_message, with_names_only
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.formatting import excerpt, format_dollars, format_duration, format_warning_count, one_line
from coterie._trace.log import request_parts
from coterie._trace.rerun import whole_input
from coterie._types.answers import expected_answer

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"

_FOLDER = "pages"
# A text with more characters than this goes in a box that scrolls.
_MAX_PROSE_LENGTH = 20_000
_JSON_OPENINGS = ("{", '["', "[{")
# This matches a fenced block, or the rows of a table. Their columns line up only in a fixed-width font.
_ALIGNED_LINES = re.compile(r"(^ *```.*(?:\n(?! *```).*)*(?:\n.*)?|^ *\|.*(?:\n *\|.*)+)", re.MULTILINE)


def render_template(name: str, /, *, is_served: bool = True, **variables: Any) -> str:
    """Render a template. A page that the viewer does not serve has no script, search box or theme button."""
    return _environment().get_template(name).render(is_served=is_served, **variables)


def read_asset(name: str) -> str:
    """Return the text of a style sheet or a script."""
    return files(__package__).joinpath(_FOLDER, name).read_text(encoding="utf-8")


def link(route: str, /, **query: Any) -> str:
    """Return a relative URL in the viewer, without the parameters that are empty.

    A run's id may hold any character, which is why it goes in the query and not in the path.
    """
    query_string = urlencode(
        {name: value for name, value in query.items() if value not in (None, "")}, doseq=True
    )
    return f"{route}?{query_string}" if query_string else route


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, _FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_control_characters,
    )
    environment.filters.update(
        as_text=as_text,
        dollars=format_dollars,
        duration=format_duration,
        excerpt=excerpt,
        one_line=one_line,
        prose=_render_prose,
        thousands=_format_thousands,
        timestamp=_format_timestamp,
        warning_count=format_warning_count,
    )
    environment.globals.update(
        content_security_policy=CONTENT_SECURITY_POLICY,
        expected_answer=expected_answer,
        link=link,
        request_parts=request_parts,
        style_sheets={name: Markup(read_asset(f"{name}.css")) for name in ("frame", "run", "viewer")},
        whole_input=whole_input,
    )
    return environment


def _escape_control_characters(value: Any) -> Any:
    """Make any text that a template prints safe for a terminal, where `coterie show` may print the page."""
    # `Markup` is a subclass of `str` that is already safe. Escaping would turn it back into plain text.
    if type(value) is str:
        return escape_for_terminal(value)
    return value


def _render_prose(value: Any) -> Markup:
    """Show a text with every character that it has.

    It is not rendered as Markdown, since nothing says that it is any: that would turn 5*6*7 into 567.
    """
    text = escape_for_terminal(with_names_only(as_text(value)))
    is_prose = (isinstance(value, str) or is_message(value)) and not text.startswith(_JSON_OPENINGS)
    if not is_prose or len(text) > _MAX_PROSE_LENGTH:
        # Browsers drop one newline after <pre>, so the text's own needs another before it.
        return Markup('<pre tabindex="0">\n{}</pre>').format(text)

    parts = []
    for index, part in enumerate(_ALIGNED_LINES.split(text)):
        is_aligned = index % 2 == 1
        parts.append(Markup("<code>{}</code>").format(part) if is_aligned else part)
    return Markup("").join(parts)


def _format_thousands(number: int) -> str:
    return f"{number:,}"


def _format_timestamp(at: float) -> str:
    moment = datetime.fromtimestamp(at)
    year = "" if moment.year == datetime.now().year else f" {moment.year}"
    return f"{moment:%b %d}{year}, {moment:%H:%M:%S}"
