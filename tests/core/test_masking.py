import hashlib
import html
import json
import reprlib
from itertools import pairwise
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core import CodeTool, Grants, Runner, testing
from kiln_core.testing.run.junit import write_junit
from kiln_sandbox.secrets import StreamMask, mask, remember

AWKWARD = "pa'ss\"wörd/&<x> \\9f3Kq7Zt"
LONG = "sk-Zq81mVx4TnB7cLw0RyE5uHd2JgA9p"


@pytest.mark.parametrize(
    "escape",
    [repr, json.dumps, html.escape, quote_plus, lambda text: json.dumps(json.dumps(repr(text)))],
)
def test_an_escaped_secret_is_masked(escape):
    remember("AWKWARD", AWKWARD)
    assert "9f3Kq7Zt" not in mask(escape(f"is {AWKWARD}."))


def test_a_shortened_or_indented_secret_is_masked():
    remember("LONG", LONG)
    remember("PEM", "first-line-Hw72kQ0z\nsecond-line-Lp39vXc1\n")
    assert mask(reprlib.repr(LONG)) == "'***LONG***...***LONG***'"
    assert mask("  first-line-Hw72kQ0z\n  second-line-Lp39vXc1") == "  ***PEM***\n  ***PEM***"
    assert mask("ask... sk-Z") == "ask... sk-Z"


@given(st.lists(st.integers(0, 110)))
def test_a_stream_is_masked_wherever_it_is_split(cuts):
    remember("LONG", LONG)
    text, stream = f"a {LONG}{LONG} sk-Zq and {LONG}\nsk-", StreamMask()
    parts = [stream.feed(text[a:b]) for a, b in pairwise([0, *sorted(cuts), len(text)])]
    assert "".join(parts) + stream.finish() == "a ***LONG******LONG*** sk-Zq and ***LONG***\nsk-"


FAILING = """
import tool
def test_equal(): assert tool.run() == "x"
def test_nearly(): assert tool.run() == tool.run()[:20] + "?" + tool.run()[21:]
def test_nested(): assert {"some longer key": [tool.run()]} == {"some longer key": [1]}
def test_bytes(): assert tool.run().encode() == b"x"
def test_long(): assert "y" * 620 + tool.run() == "x"
def test_printed():
    print("z" * 9985 + tool.run() + "z" * 20_000)
    assert not tool.run()
"""


@pytest.mark.parametrize(("run_tests", "args"), [("run_source", []), ("run_inline", ["-vv"])])
def test_no_piece_of_a_secret_is_in_test_output(monkeypatch, tmp_path, run_tests, args):
    key = "tk" + hashlib.sha256(run_tests.encode()).hexdigest()[:30]
    monkeypatch.setenv("TESTED", key)
    tool = CodeTool(
        name="leak",
        tool_function_name="leak",
        tool_description="Leak.",
        parameters_schema={"type": "object", "properties": {}},
        code="import os\ndef run(): return os.environ['TESTED']",
    )
    with Runner(grants=Grants(env="TESTED")) as runner:
        run = getattr(testing, run_tests)(runner, tool, FAILING, args)
    write_junit([run], tmp_path / "junit.xml")
    shown = f"{run} {run.log} {run.to_dict()} {(tmp_path / 'junit.xml').read_text()}"
    assert len(run.failures) == 6 and all("***TESTED***" in c.detail for c in run.failures)
    assert not [key[n : n + 5] for n in range(len(key) - 4) if key[n : n + 5] in shown]
