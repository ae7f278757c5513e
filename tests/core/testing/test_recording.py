"""A recorded test passes at once, and fails when the behaviour changes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core import Grants, KilnError, Project, testing
from kiln_core.testing.record.literals import call
from kiln_core.testing.record.saving import appended
from kiln_sandbox.secrets import remember
from tests.core.testing.helpers import plain_pytest, saved, scorer, tool

CHANGES = {
    "value": ("return Counter('aab').most_common(), {1: None}", "'aab'", "'abb'"),
    "nan": ("return [float('nan'), 1]", "1]", "2]"),
    "raises": ("return {}['key']", "'key'", "'other'"),
    "crashes": ("import os; os._exit(3)", "os._exit(3)", "int('x')"),
    "nested": ("return [tools.add(a=1, b=n) for n in (1, 2, 1)]", "a=1", "a=2"),
    "call dropped": ("tools.add(a=1, b=2); return 'same'", "tools.add(a=1, b=2);", ""),
    "nested error": ("return tools.divide(a=1, b=0)", "b=0", "b=1"),
    "refused": ("return tools.add(a='x', b=1)", "'x'", "1"),
}


@pytest.mark.parametrize(("body", "old", "new"), CHANGES.values(), ids=CHANGES)
def test_a_call(runner, body, old, new):
    code = f"from collections import Counter\nfrom kiln import tools\nasync def run(**_):\n {body}"
    draft = tool("work", code, uses=("add", "divide"))
    test = testing.from_call(runner.call(draft, {"content-type": 'a "b"\n', "n": 1}))
    run = testing.run_inline(runner, draft, test)
    assert run.summary == "1 passed", f"{test}\n{run}"
    changed = draft.changed(code=code.replace(old, new))
    assert testing.run_inline(runner, changed, test).summary == "1 failed"


def test_a_tool_that_writes_a_file_gets_a_scratch_folder(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draft = tool("note", "def run():\n with open('note.txt', 'x') as file: return file.write('a')")
    assert testing.run_inline(runner, draft, testing.from_call(runner.call(draft))).ok
    assert not (tmp_path / "note.txt").exists()


def test_only_what_repeats_is_asserted(runner):
    code = (
        "import datetime, random\nfrom kiln import tools\n"
        "def run(): return [tools.add(a=1, b=2), random.random(), str(datetime.date.today())]"
    )
    draft = tool("draw", code, uses=("add",))
    test = testing.from_call(runner.call(draft), runner=runner)
    assert 'assert result == ["3", ANY, ANY]' in test
    assert testing.run_inline(runner, draft, test).ok


@pytest.mark.parametrize("can_replay", [True, False])
def test_the_order_of_a_set_is_not_asserted(runner, can_replay):
    code = "def run(words): return {'found': list(set(words)), 'lengths': [2, 1]}"
    draft = tool("distinct", code)
    result = runner.call(draft, {"words": ["b", "c", "a", "b"]})
    test = testing.from_call(result, runner=runner if can_replay else None)
    assert '{"found": AnyOrder(["a", "b", "c"]), "lengths": [2, 1]}' in test
    assert testing.run_inline(runner, draft, test).ok  # This process has a hash seed of its own.
    changed = draft.changed(code=code.replace("set(words)", "words"))
    assert testing.run_inline(runner, changed, test).summary == "1 failed"


def test_a_recorded_set_passes_under_plain_pytest_with_any_hash_seed(runner, tmp_path, monkeypatch):
    draft = tool("distinct", "def run(words): return list(set(words))")
    test = testing.from_call(runner.call(draft, {"words": list("abcdefg")}), runner=runner)
    saved(Project.open(tmp_path / "sets", create=True), draft, test_recorded=test)
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert "1 passed" in plain_pytest(tmp_path, "sets")


def test_a_secret_that_is_a_number_is_not_recorded():
    remember("PIN", "59138247")
    assert call("f", pin=59138247, count=2) == 'f(pin="***PIN***", count=2)'


def test_code_with_real_effects_is_not_run_again(runner, tmp_path):
    draft = tool(
        "log", f"def run():\n with open({str(tmp_path / 'log')!r}, 'a') as f: f.write('x')"
    )
    runner.grant(draft, Grants(write=[tmp_path]))
    testing.from_call(runner.call(draft), runner=runner)
    assert (tmp_path / "log").read_text() == "x"


def test_it_reads_well(runner):
    code = "from kiln import tools\ndef run(n): return {'twice': int(tools.add(a=n, b=n))}"
    assert testing.from_call(runner.call(tool("double", code, uses=("add",)), {"n": 2})) == (
        "def test_double_2(kiln_tools, kiln_call):\n"
        '    kiln_tools.expect("add", {"a": 2, "b": 2}, "4")\n'
        "\n"
        "    result = kiln_call(n=2)\n"
        '    assert result == {"twice": 4}\n'
        "    kiln_tools.verify()\n"
    )


def test_a_row_with_the_score_that_it_should_have_had(runner):
    code = "def score(output, reference_data): return output == reference_data['answer']"
    exact = scorer("exact", code)
    row = runner.score_rows([exact], [{"output": "42 ", "answer": "42"}]).row(0)
    assert testing.run_inline(runner, exact, testing.from_row(runner, exact, row)).ok
    test = testing.from_row(runner, exact, row, {"exact": 1})
    assert testing.run_inline(runner, exact, test).summary == "1 failed"
    mended = exact.changed(code=code.replace("output ==", "output.strip() =="))
    assert testing.run_inline(runner, mended, test).ok
    for wrong, said in ({"other": 1}, "no score 'other'"), (5, "from 0 to 1"):
        with pytest.raises(KilnError, match=said):
            testing.from_row(runner, exact, row, wrong)


def test_a_row_that_failed_asks_for_its_score(runner):
    broken = scorer("broken", "def score(output): return 1 / 0")
    row = runner.score_rows([broken], [{"output": "a"}]).row(0)
    with pytest.raises(KilnError, match=r"(?s)ZeroDivisionError.*--expect broken=1"):
        testing.from_row(runner, broken, row)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


@given(st.dictionaries(st.text() | st.sampled_from(["a", "class", "function"]), JSON, max_size=4))
def test_any_arguments_survive_being_written_as_code(arguments):
    assert json.dumps(eval(call("dict", 0, **arguments))) == json.dumps(arguments)


def test_appending_keeps_what_is_there_and_adds_nothing_twice(project, runner):
    old = '"""Mine."""\r\nimport tool\r\n\r\ndef test_half_1():\r\n    assert tool.run(1)'
    half = saved(project, tool("half", "def run(n): return 1 / n"))
    (half.folder / "test_tool.py").write_bytes(old.encode())
    for number in (1, 0, 1, 0):
        test = testing.from_call(runner.call(half, {"n": number}))
        path = testing.append_test(runner, half, test, "test_tool.py")
    assert path.read_bytes().startswith(b'"""Mine."""\r\nimport tool\r\nimport pytest\r\n\r\ndef')
    run = testing.run_saved(runner, half)
    assert [case.name for case in run.cases] == [
        "test_half_1",
        "test_half_1_2",
        "test_half_0_fails",
    ]
    assert run.ok


@pytest.mark.parametrize(
    ("code", "file", "said"),
    [
        ("def test_new(): pass", None, "would remove TestOld::test_a"),
        ("def test_new(): assert rows and display", "more", "uses display, rows from outside"),
        ("def test_new(:", "more", "not valid Python"),
        ("def test_new(): pass", "../test_up.py", "cannot name a test file"),
    ],
)
def test_a_refused_save_changes_nothing(project, runner, code, file, said):
    old = "class TestOld:\n def test_a(self): pass"
    one = saved(project, tool("one", "def run(): pass"), test_tool=old)
    with pytest.raises(KilnError, match=said):
        testing.save_tests(runner, one, code, file)
    assert [path.read_text() for path in one.test_files()] == [old]


def test_the_clock_is_left_out_however_it_is_spelt(runner):
    code = """\
from datetime import datetime, timedelta
def run(since):
    forms = "at %H:%M", "%a, %d %b %Y", "INV-%Y%m%d%H", "%d/%m/%Y", "%Y-%m-%d", "%B %d, %Y"
    return [since, "1999-12-31", *map((datetime.now() + timedelta(14)).strftime, forms)]
"""
    call = runner.call(tool("due", code), {"since": "2020-01-02"})
    test = testing.from_call(call, runner=runner)
    assert f'["2020-01-02", "1999-12-31"{", ANY" * 6}]' in test


def test_a_test_whose_name_is_taken_is_renamed_each_time_it_is_added():
    old, new = (f"def test_it():\n    assert {n}\n" for n in (1, 2))
    first, second = appended(old, new), appended(old, new)
    assert first == second and "def test_it_2():" in second
