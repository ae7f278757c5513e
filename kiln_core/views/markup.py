"""The one way that text becomes HTML: escaped, with secrets masked, in the shared style.

Templates may use the filters `code`, `diff`, `failure`, `prose`, `pretty`, `clip` and `duration`.
The style sheet's classes apply inside an element of class "kiln"; `fragment` and `page` add both.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup, escape

from kiln_core.base.masking import masked
from kiln_core.base.words import counted
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_sandbox import Failure

CSS = Markup(" ".join(files("kiln_core.views").joinpath("markup.css").read_text("utf-8").split()))
# Controls would steer a terminal or reverse a line, and half a surrogate pair cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def text(value: object) -> Markup:
    """Return any value as masked, escaped text. Markup is already both, and passes unchanged."""
    return value if isinstance(value, Markup) else escape(mask(str(value)))


def clip(value: object, limit: int = 2000, *, keep_end: bool = False) -> str:
    """Return masked, printable text of about `limit` characters. All shortening goes through here.

    `keep_end` cuts out the middle and not the end, where answers and errors tend to come.
    """
    shown = mask(str(value))  # First, so that no cut leaves half a secret.
    if (excess := len(shown) - limit) > 0:
        gap = f" … {counted(excess, 'more character')}" if limit > 200 else ""
        if keep_end:
            shown = f"{shown[: limit // 2]}{gap} … {shown[-limit // 2 :]}"
        else:
            shown = shown[:limit] + (gap or "…")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], shown.replace("\r\n", "\n"))


def prose(message: str) -> Markup:
    """Return a message of ours as HTML, with what it puts in backticks set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(text(message))))


def pretty(value: object, indent: int | None = 2) -> str:
    return json.dumps(masked(value, numbers=True), indent=indent, ensure_ascii=False, default=str)


def duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def code(source: str, first_line: int = 1, marked: Iterable[int] = ()) -> Markup:
    """Highlight Python, with a gutter. `marked` are line numbers, as the gutter shows them."""
    from pygments.lexers.python import PythonLexer
    from pygments.token import Comment, Keyword, Name, Number, Operator, String

    styles: dict[Any, str] = {
        Keyword: "k",
        Operator.Word: "k",
        String: "s",
        Number: "n",
        Comment: "c",
        Name.Function: "d",
        Name.Class: "d",
        Name.Decorator: "d",
    }
    lines = [""]
    for token, value in PythonLexer(stripnl=False).get_tokens(mask(source).rstrip()):
        style = next((name for family, name in styles.items() if token in family), None)
        for index, piece in enumerate(value.split("\n")):
            if index:
                lines.append("")
            shown = escape(piece)
            lines[-1] += f'<span class="kiln-{style}">{shown}</span>' if style else str(shown)
    marks, width = set(marked), len(str(first_line + len(lines) - 2))
    rows = (
        f'<span class="kiln-line{" kiln-marked" if number in marks else ""}">'
        f'<span class="kiln-gutter">{number:>{width}}  </span>{line}\n</span>'
        for number, line in enumerate(lines[:-1], first_line)
    )
    return Markup(f'<pre class="kiln-code">{"".join(rows)}</pre>')


def diff(unified: str) -> Markup:
    """Draw a unified diff, with its added and removed lines coloured."""

    def row(line: str) -> str:
        style = {"+": "added", "-": "removed"}.get(line[:1], "same")
        if line.startswith(("+++ ", "--- ", "@@")):
            style = "muted"
        return f'<span class="kiln-line kiln-{style}">{escape(line)}\n</span>'

    return Markup(f'<pre class="kiln-code">{"".join(map(row, mask(unified).splitlines()))}</pre>')


def failure(failed: Failure | str) -> Markup:
    """Draw a failure's traceback, or any error's text."""
    shown = failed if isinstance(failed, str) else failed.traceback or str(failed)
    return Markup('<pre class="kiln-failure">{}</pre>').format(mask(shown).rstrip())


environment = jinja2.Environment(
    autoescape=True,
    finalize=text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    # "kiln_core.views/blocks.html" is the file blocks.html in that package.
    loader=jinja2.FunctionLoader(
        lambda name: (
            files(name.partition("/")[0]).joinpath(name.partition("/")[2]).read_text("utf-8")
        )
    ),
)
environment.filters.update(
    code=code, diff=diff, failure=failure, prose=prose, pretty=pretty, clip=clip, duration=duration
)


@cache
def _compiled(source: str) -> jinja2.Template:
    return environment.from_string(source)


def render(source: str, /, **values: Any) -> Markup:
    """Fill a template of ours, given as text. Never pass a user's text as `source`."""
    return Markup(_compiled(source).render(values))


def render_file(name: str, /, **values: Any) -> Markup:
    """Fill a template file, named as "package.name/file.html"."""
    return Markup(environment.get_template(name).render(values))


def fragment(body: Markup) -> str:
    """Wrap HTML as a notebook output with its own style. The extra classes keep MathJax off `$`."""
    return f'<div class="kiln tex2jax_ignore mathjax_ignore"><style>{CSS}</style>{text(body)}</div>'


def page(title: str, body: Markup) -> str:
    """Wrap HTML as a whole file, which follows the reader's light or dark setting."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{text(title)}</title>'
        f'<body style="max-width:64rem;margin:2rem auto;padding:0 1rem">{fragment(body)}</html>'
    )
