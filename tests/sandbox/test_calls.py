import json
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_sandbox import Grants, Limits, Program, SandboxError, StartFailed, surface
from kiln_sandbox.inside.result_text import dumps
from kiln_sandbox.messages import WithFiles

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
)


@pytest.fixture(scope="module", params=["full", "basic"])
def level(request):
    """The basic level is the portable one with confinement added, so it stands for both."""
    return request.param


@given(JSON)
def test_values_are_spelt_as_kiln_spells_them(value):
    assert dumps(value) == json.dumps(value, ensure_ascii=False)


@pytest.mark.parametrize(
    ("expression", "output", "converted"),
    [
        ("'é\\n'", "é\n", ()),
        ("{'a': (1, None), 'b': float('nan')}", '{"a": [1, null], "b": NaN}', ()),
        ("(1, 2)", "[1, 2]", ("$: tuple",)),
        ("{'n': numpy.int64(3)}", '{"n": 3}', ("$.n: numpy.int64",)),
        ("numpy.float64(0.5)", "0.5", ()),
        ("numpy.arange(2)", "[0, 1]", ("$: numpy.ndarray",)),
        ("[datetime.date(2026, 1, 2)]", '["2026-01-02"]', ("$[0]: datetime.date",)),
        ("Point(1)", '{"x": 1}', ("$: Point",)),
        ("{'a': 1}.keys()", '["a"]', ("$: dict_keys",)),
        ("datetime.timedelta(minutes=90)", "1:30:00", ("$: datetime.timedelta",)),
        ("'a\\ud800'", "a\ufffd", ()),
        ("{10, 9}", "[9, 10]", ("$: set",)),
    ],
)
def test_results(run, expression, output, converted):
    outcome = run(f"""
        import dataclasses, datetime, numpy
        @dataclasses.dataclass
        class Point:
            x: int
        def run(): return {expression}
    """)
    assert (outcome.output, outcome.converted) == (output, converted)


@pytest.mark.parametrize(
    ("expression", "said"),
    [("{'a': b'x'}", "$.a, a bytes"), ("{(1, 2): 3}", "keys"), ("loop", "cannot be written")],
)
def test_a_result_that_is_not_json_says_where(run, expression, said):
    failure = run(f"loop = []; loop.append(loop)\ndef run(): return {expression}").failure
    assert failure.kind == "result"
    assert said in failure.message


def test_a_module_beside_the_notebook_is_explained(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_helpers.py").touch()
    assert "--with my_helpers.py" in run("import my_helpers").failure.message
    assert "%pip install" in run("import not_installed").failure.message


def test_async_entry_and_any_parameter_name(run):
    code = "async def run(self, name, context): return self + name + context"
    assert run(code, {"self": "a", "name": "b", "context": "c"}).output == "abc"


def test_postponed_annotations_with_pydantic(run):
    code = """
        from __future__ import annotations
        import inspect, pydantic
        class Outer(pydantic.BaseModel):
            inner: Inner
        class Inner(pydantic.BaseModel):
            n: int
        def run(): return [Outer(inner={"n": "1"}), inspect.getsource(run)[:9]]
    """
    assert run(code).value == [{"inner": {"n": 1}}, "def run()"]


def test_a_traceback_has_the_cause_and_the_source_and_none_of_our_frames(sandbox):
    code = "async def run():\n    try:\n        {}['k']\n    except KeyError as e:\n        raise ValueError('no') from e"  # noqa: E501
    failure = sandbox.run(Program(code, "<cell>", first_line=2), "run", {}).failure
    assert (failure.kind, str(failure), failure.line) == ("exception", "ValueError: no", 6)
    assert "File \"<cell>\", line 4, in run\n    {}['k']" in failure.traceback
    assert "direct cause" in failure.traceback
    assert failure.traceback.count("File ") == 2


def test_printed_text_of_the_code_and_its_children(run):
    outcome = run("""
        import os, subprocess, sys
        print("top")
        def run():
            os.write(1, b"raw\\n")
            subprocess.run("echo child; echo oops >&2", shell=True)
            print("é", file=sys.stderr)
    """)
    assert (outcome.stdout, outcome.stderr) == ("top\nraw\nchild\n", "oops\né\n")


def test_no_state_crosses_calls(sandbox):
    program = Program("""
import json, os, tempfile
seen = []
def run():
    seen.append(1)
    found = [len(seen), hasattr(json, "mark"), os.listdir(), os.environ.get("MARK")]
    json.mark = 1
    open(os.path.join(tempfile.gettempdir(), "left"), "w").close()
    open(os.path.expanduser("~/also"), "w").close()
    os.putenv("MARK", "1")
    return [found, os.getcwd()]
""")
    for _ in range(8):
        found, scratch = sandbox.run(program, "run", {}).value
        assert found == [1, False, [], None]
        assert not os.path.exists(scratch)


def test_an_untouched_scratch_folder_is_gone_too(run):
    folders = [run("import os\ndef run(): return os.getcwd()").output for _ in range(10)]
    assert len(set(folders)) == 10
    assert not any(map(os.path.exists, folders))


def test_random_numbers_differ_unless_seeded(sandbox):
    program = Program("""
import random, numpy
def run(seed=None):
    if seed: numpy.random.seed(seed)
    return [numpy.random.rand(), random.random()]
""")
    count = 20 if sandbox.confinement().level == "full" else 4
    draws = [sandbox.run(program, "run", {}).value for _ in range(count)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [count, count]
    assert len({sandbox.run(program, "run", {"seed": 7}).value[0] for _ in range(3)}) == 1


def test_many_threads(run):
    with ThreadPoolExecutor(8) as threads:
        outputs = threads.map(lambda n: run("def run(n): return n", {"n": n}).value, range(40))
        assert list(outputs) == list(range(40))


def test_ten_megabytes_each_way(run):
    text = "é" * 5_000_000
    assert run("def run(text): return text + '.'", {"text": text}).output == text + "."


class Meeting:
    """Answers only when `size` calls are waiting, so calls made in turn would hang."""

    def __init__(self, size):
        self.size, self.waiting = size, []

    def call(self, name, arguments, positional):
        if name == "broken":
            raise surface.ToolCallError(name, "it broke", "all of it")
        self.waiting.append((future := Future(), arguments["n"]))
        if len(self.waiting) == self.size:
            threading.Thread(target=self.answer).start()
        return future

    def answer(self):
        for future, n in reversed(self.waiting):
            future.set_result(str(n * 2))


@pytest.mark.parametrize(
    "body",
    [
        "list(ThreadPoolExecutor(12).map(lambda n: tools.double(n=n), range(12)))",
        "await asyncio.gather(*(async_tools.double(n=n) for n in range(12)))",
    ],
)
def test_concurrent_nested_calls_get_their_own_answers(run, body):
    code = f"""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        from kiln import async_tools, tools
        async def run(): return {body}
    """
    assert run(code, nested=Meeting(12)).value == [str(n * 2) for n in range(12)]


def test_a_nested_failure_arrives_as_its_exception(run):
    code = """
        from kiln.tools import ToolCallError, broken
        def run():
            try: broken()
            except ToolCallError as error: return [error.tool, error.message, error.raw]
    """
    assert run(code, nested=Meeting(1)).value == ["broken", "it broke", "all of it"]


def test_a_variable_is_read_at_each_call_and_masked(run, monkeypatch):
    code = """
        import os
        def run(fail=False):
            print("key:", os.environ["SOME_KEY"])
            if fail: raise ValueError({"key": os.environ["SOME_KEY"]})
            return os.environ["SOME_KEY"]
    """
    grants = Grants(env=["SOME_KEY"])
    assert "SOME_KEY is not set" in run(code, grants=grants).failure.message
    for value in ("first-secret", "second\\secret"):
        monkeypatch.setenv("SOME_KEY", value)
        outcome = run(code, grants=grants)
        assert (outcome.output, outcome.stdout) == (value, "key: ***SOME_KEY***\n")
        assert "secret" not in run(code, {"fail": True}, grants=grants).failure.traceback
    assert "--env SOME_KEY" in run(code).failure.message


def test_a_batch_keeps_printed_text_with_its_call(sandbox):
    program = Program("""
import os
def run(n):
    if n % 3 == 0: os.write(1, b"%d" % n * (30000 if n == 30 else 1))
    if n % 5 == 0: os.write(2, b"e%d" % n)
    return 1 / (n - 7)
""")
    with sandbox.start(program) as process:
        batch = [{"n": n} for n in range(300)]
        outcomes = list(process.call_each("run", batch, 30, lambda: None, None))
    for n, outcome in enumerate(outcomes):
        assert outcome.stdout == ("" if n % 3 else str(n) * (30000 if n == 30 else 1))
        assert outcome.stderr == ("" if n % 5 else f"e{n}")
        assert (outcome.failure is not None) == (n == 7)
    assert len(outcomes) == 300


def test_preloaded_processes_share_the_top_level_and_nothing_after_it(sandbox):
    is_forked = sandbox.confinement().level == "full"
    program = Program("""
import os
loader, seen = os.getpid(), []
def run():
    seen.append(os.listdir())
    open("mine", "w").close()
    return [loader, seen]
""")
    first, second = (sandbox.start(program, preload=True) for _ in range(2))
    with first, second:
        assert first.call("run").value[1] == [[]]
        loader, seen = first.call("run").value
        assert seen == [[], ["mine"]]
        assert (second.call("run").value == [loader, [[]]]) == is_forked
    assert not first.scratch.exists()


def test_a_top_level_that_fails_hangs_or_starts_a_thread(sandbox):
    with pytest.raises(StartFailed, match="ZeroDivisionError"):
        sandbox.start(Program("1 / 0"), preload=True)
    with pytest.raises(StartFailed, match="while True"):
        sandbox.start(Program("while True: pass"), preload=True, timeout=0.5)
    threaded = Program("""
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
def run(): return pool.submit(int, "4").result()
""")
    with sandbox.start(threaded, preload=True) as process:
        assert process.call("run").value == 4


def test_bad_grants_and_limits_are_named(run, tmp_path):
    with pytest.raises(SandboxError, match="NAME=VALUE"):
        Grants(env=["KEY=secret"])
    with pytest.raises(SandboxError, match="processes"):
        Limits(processes=0)
    failure = run("def run(): pass", grants=Grants(read=tmp_path / "absent")).failure
    assert "absent cannot be opened" in failure.message


def test_kilns_helpers_import_without_kiln(run):
    code = "import kiln_ai.adapters.eval.eval_helpers as m\ndef run(): return dir(m)"
    assert "KilnEvalHelpers" in run(code).value
    code = """
        from kiln_ai.adapters.eval.eval_helpers import KilnEvalHelpers as H
        def run(trace):
            calls = H.get_tool_calls(trace)
            return [
                calls, H.has_tool_call(calls, "f", {"a": 1, "b": None}), H.count_tool_calls(calls, "g"),
                H.get_assistant_messages(trace), len(H.get_tool_results(trace)), H.five_star(3),
                H.assert_matches("abc", "("), H.assert_not_contains(None, "a"), H.pass_fail([]),
            ]
    """  # noqa: E501
    called = [{"id": "1", "function": {"name": "f", "arguments": '{"a": 1}'}}, {"function": {}}]
    trace = [{"role": "assistant", "content": "", "tool_calls": called}, {"role": "tool"}]
    calls = [
        {"name": "f", "arguments": {"a": 1}, "id": "1"},
        {"name": "", "arguments": {}, "id": None},
    ]
    assert run(code, {"trace": trace}).value == [calls, True, 0, [""], 1, 3.0, False, False, 0.0]


def test_files_are_put_in_the_folder_and_never_through_a_link(sandbox, tmp_path):
    outside = tmp_path / "outside"
    code = """
import os
def run(target):
    text = open("given").read()
    os.remove("given")
    os.symlink(target, "given")
    return text
"""
    arguments = WithFiles({"target": str(outside)}, {"given": b"text"})
    with sandbox.start(Program(code)) as process:
        assert process.call("run", arguments).output == "text"
        assert "could not be written" in process.call("run", arguments).failure.message
        assert not process.alive
    assert not outside.exists()
