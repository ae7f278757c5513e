import json

import pytest

WORDS = '''def run(text: str, top: int = 3) -> dict:
    """Count the commonest words.

    Args:
        text: The text to count.
    """
    from collections import Counter
    return dict(Counter(text.split()).most_common(top))
'''


def test_a_draft_needs_no_project_and_writes_nothing(kernel):
    card = kernel.run(f"%%kiln_tool words\n{WORDS}")
    for shown in (card.text, card.html):
        assert "draft" in shown and "The text to count." in shown
    assert kernel.run("words(text='a b a')").result == """'{"a": 2, "b": 1}'"""
    assert kernel.run("await words.acall('a b a', 1)").result == """'{"a": 2}'"""
    assert list(kernel.folder.iterdir()) == []


def test_the_name_has_the_real_signature_and_help(kernel):
    kernel.run(f"%%kiln_tool words\n{WORDS}")
    signature = kernel.run("import inspect; print(inspect.signature(words))").stdout
    assert signature == "(text: str, top: int = 3)\n"
    help = kernel.run("words?").help
    assert "words(text: str, top: int = 3)" in help and "The text to count." in help
    assert "multiple values for argument 'text'" in kernel.fails("words('a', text='b')").error


@pytest.mark.parametrize(
    ("magic", "flag"),
    [
        ("%%kiln_tool", "--schema"),
        ("%%kiln_scorer", "--scores"),
        ("%kiln_project", "--memory-mb"),
        ("%kiln_grant", "--allow-net"),
        ("%kiln_edit", "NAME"),
    ],
)
def test_help_lists_the_flags(kernel, magic, flag):
    assert flag in kernel.run(f"{magic}?").help


@pytest.mark.parametrize("blank_lines", [0, 2])
def test_a_failure_has_the_gutters_line_number(kernel, blank_lines):
    kernel.run("\n" * blank_lines + "%%kiln_tool half\ndef run():\n    n = 0\n    return 1 / n")
    error = kernel.fails("half()").error
    assert f"line {4 + blank_lines}" in error and "return 1 / n" in error
    assert "ZeroDivisionError" in error
    assert "kiln_sandbox" not in error and "bound.py" not in error


def test_a_syntax_error_has_the_gutters_line_number(kernel):
    error = kernel.fails("%%kiln_tool bad\ndef run():\n    n = 0\n    return 1 / / n").error
    assert "SyntaxError" in error and "line 4" in error and "return 1 / / n" in error
    assert "plain Python file" in kernel.fails("%%kiln_tool bad\n%pip list\ndef run(): ...").error


def test_causes_and_bare_asserts_are_shown(kernel):
    kernel.run(
        "%%kiln_tool chain\ndef run(n: int):\n    assert n\n    try:\n        {}['k']\n"
        "    except KeyError as e:\n        raise ValueError('outer') from e"
    )
    error = kernel.fails("chain(n=1)").error
    assert "KeyError: 'k'" in error and "direct cause" in error and "ValueError: outer" in error
    error = kernel.fails("chain(n=0)").error
    assert "AssertionError" in error and "assert n" in error


def test_a_name_that_only_the_notebook_has_is_said_at_once(kernel):
    kernel.run("import json as j\nRATE = 3")
    error = kernel.fails("%%kiln_tool lean\ndef run():\n    return j.dumps(RATE)").error
    assert "`RATE` is defined only in the notebook" in error and "line 3" in error
    assert "`import json as j`" in error


def test_arguments_are_checked_and_any_name_reaches_run(kernel):
    kernel.run(
        "%%kiln_tool echo\ndef run(self: int, name: int, context: int, values: int):\n"
        "    return [self * 2, name, context, values]"
    )
    assert kernel.run("echo(self=1, name=2, context=3, values=4)").result == "'[2, 2, 3, 4]'"
    assert "self" in kernel.fails("echo(self='3', name=2, context=3, values=4)").error


def test_a_timeout_keeps_what_was_printed_and_names_the_line(kernel):
    kernel.run("%%kiln_tool spin --timeout 2\ndef run():\n    print('began')\n    while True: pass")
    cell = kernel.fails("spin()")
    assert cell.stdout == "began\n" and "while True" in cell.error
    shown = kernel.run("spin.last")
    assert "timed out" in shown.result and "began" in shown.html


def test_a_value_that_kiln_would_refuse_warns_once_a_cell(kernel):
    kernel.run("%%kiln_tool pair\ndef run(): return (1, 2)")
    cell = kernel.run("[pair() for _ in range(3)]")
    assert cell.result == str(["[1, 2]"] * 3)
    assert cell.stderr.count("Warning:") == 1 and "Kiln" in cell.stderr
    assert "Kiln" in kernel.run("pair.last").result
    assert "Kiln" in kernel.run("pair").text


def test_the_line_is_not_expanded_and_the_body_is_stored_as_typed(kernel):
    body = 'def run():\n    text = """a\n   \nb"""\n    return (\n        ...\n    ) and text\n'
    kernel.run("%kiln_project demo\nx = 1")
    kernel.run(f"%%kiln_tool raw --save --description 'Costs $x, {{x}} \\d #1' # a note\n{body}")
    (file,) = kernel.folder.glob("demo/code_tools/*/tool.py")
    assert file.read_text() == body
    record = json.loads(file.with_name("code_tool.kiln").read_text())
    assert record["tool_description"] == "Costs $x, {x} \\d #1"


def test_a_schema_by_hand(kernel):
    kernel.run("S = {'type': 'object', 'properties': {'n': {'maximum': 3}}, 'required': ['n']}")
    kernel.run("%%kiln_tool small --schema S\ndef run(n): return n")
    assert kernel.run("small.schema == S").result == "True"
    assert "maximum" in kernel.fails("small(n=4)").error
    assert "`m`" in kernel.fails("%%kiln_tool small --schema S\ndef run(m): ...").error
    assert "no 'T'" in kernel.fails("%%kiln_tool small --schema T\ndef run(n): ...").text


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "required: NAME"),
        ("word-count", "cannot be a Python name"),
        ("Words", "lower-case"),
        ("words --sav", "--sav"),
        ("words --timeout 0.5", "whole number"),
        ("words --description 'open", "not closed"),
        ("words --env KEY=value", "NAME=VALUE"),
        ("words --replace", "--save"),
        ("words --save", "%kiln_project"),
        ("words --from 1", "remove --from"),
    ],
)
def test_a_bad_line_is_explained_without_a_traceback(kernel, line, said):
    text = kernel.fails(f"%%kiln_tool {line}\n{WORDS}").text
    assert said in text and "Traceback" not in text


def test_markup_in_a_tool_stays_text(kernel):
    card = kernel.run("%%kiln_tool tag\ndef run():\n    '<img src=x>'\n    return '<img src=y>'")
    pages = [card.html, kernel.run("tag(); tag.last").html, kernel.run("tag").html]
    assert all("&lt;img" in page and "<img" not in page for page in pages)


def test_a_returned_secret_is_real_but_never_shown(kernel):
    kernel.run("import json, os; os.environ['NB_KEY'] = 'sk-' + 'hush' * 3")
    cells = [
        "%%kiln_tool leak --env NB_KEY\nimport os\n"
        "def run():\n    print(os.environ['NB_KEY'])\n    return {'key': os.environ['NB_KEY']}",
        "leak()",
        "print(leak())",
        "json.loads(leak())",
        "display([leak()])",
        "leak.last",
        "int(leak())",
    ]
    for cell in (kernel.run(code, check=False) for code in cells):
        assert "hushhush" not in str(cell.messages)
        assert "NB_KEY" in cell.text
    assert kernel.run("json.loads(leak())['key'] == os.environ['NB_KEY']").result == "True"


def test_grants_belong_to_one_artifact_and_can_be_taken_back(kernel):
    kernel.run("import os; os.environ['NB_FLAG'] = 'on'")
    body = "import os\ndef run(): return os.environ.get('NB_FLAG', 'unseen')"

    def seen():
        return kernel.run("print(one(), two())").stdout.split()

    kernel.run(f"%%kiln_tool one --env NB_FLAG\n{body}")
    kernel.run(f"%%kiln_tool two\n{body}")
    assert seen() == ["on", "unseen"]
    assert "NB_FLAG" in kernel.run("%kiln_grant two --env NB_FLAG").text
    kernel.run(f"%%kiln_tool one\n{body}")
    kernel.run(f"%%kiln_tool two\n{body}")
    assert seen() == ["unseen", "on"]
    kernel.run("%kiln_grant two --revoke")
    kernel.fails("%%kiln_tool one --env NB_FLAG\ndef run(:")
    assert seen() == ["unseen", "unseen"]
    kernel.run("%kiln_project demo --env NB_FLAG")
    assert seen() == ["on", "on"]
