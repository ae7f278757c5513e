import html
import re

import pytest

from kiln_core.views import layout, markup
from kiln_sandbox.secrets import remember

SECRET = 'sk-<m&rk> "up" 99'
TAG = "<img src=x onerror=alert(1)>"


def visible(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


@pytest.mark.parametrize("filter", ["string", "code", "diff", "failure", "prose", "pretty", "clip"])
def test_text_stays_text_and_secrets_are_masked(filter):
    remember("MARKUP_KEY", SECRET)
    page = markup.render(f"{{{{ value|{filter} }}}}", value=f"{TAG} {SECRET}")
    assert "<img" not in page
    assert f"{TAG} ***MARKUP_KEY***" in visible(page)


def test_a_cut_never_leaves_half_a_secret():
    remember("MARKUP_KEY", SECRET)
    assert "sk-" not in markup.clip(SECRET * 9, 8)
    assert "99" not in markup.clip(SECRET * 9, 8, keep_end=True)


def test_a_cut_is_marked_and_control_codes_are_spelled_out():
    assert markup.clip("ab\x1b\ud800cdef", 5) == r"ab\x1b\ud800c…"
    assert markup.clip("a" * 300 + "z", 300) == "a" * 300 + " … 1 more character"
    assert layout.line("one\n" + " " * 50 + "two three four", 14) == "one two … ee four"


def test_code_is_numbered_from_its_first_line():
    page = markup.code('\ndef f():\r\n    """a\n    b"""\n', first_line=8, marked=[9])
    assert visible(page).splitlines() == [" 8  ", " 9  def f():", '10      """a', '11      b"""']
    assert re.search(r'kiln-marked"><span class="kiln-gutter"> 9', page)


def test_backticks_become_code_and_their_text_is_escaped_once():
    assert markup.prose("Run `a < b` & go.") == "Run <code>a &lt; b</code> &amp; go."
