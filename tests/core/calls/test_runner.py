import asyncio
import datetime
import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kiln_core import CodeTool, Grants, Project, Runner
from kiln_core.base.errors import KilnError, NotTrusted
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.results import CallFailed
from kiln_sandbox.cleanup import has_exited

ADD = "kiln_tool::add_numbers"
NUMBER = {"n": {"type": "integer"}}


def tool(name, code, properties=None, **fields):
    return CodeTool(
        name=name,
        tool_function_name=name,
        tool_description="A tool.",
        parameters_schema={"type": "object", "properties": properties or {}},
        code="from kiln import tools\n" + textwrap.dedent(code),
        **fields,
    )


def catching(call, **fields):
    code = f"""
        def run():
            try: return {call}
            except Exception as error: return [type(error).__name__, error.message, error.raw]
    """
    return tool("caller", code, **fields)


def needs_confinement(runner):
    if not runner.confined:
        pytest.skip(runner.enforced)


def test_arguments_are_checked_and_never_coerced(runner):
    double = tool("double", "def run(n): return n * 2", NUMBER)
    assert runner.call(double, {"n": 3}).output == "6"
    result = runner.call(double, {"n": "3"})
    assert (result.output, result.failure.kind) == (None, "arguments")
    assert 'n: "3" is not of type "integer"' in result.error
    assert "$.n, a object" in runner.call(double, {"n": object()}).error


def test_arguments_arrive_as_plain_json(runner):
    echo = tool("echo", "def run(**given): return repr(given)")
    given = {"pair": (1, {2: 3}), "day": datetime.date(2026, 1, 2)}
    assert runner.call(echo, given).output == "{'pair': [1, {'2': 3}], 'day': '2026-01-02'}"


@pytest.mark.parametrize(
    ("pattern", "text", "is_accepted"),
    [(r"^\w+\Z", "café", True), ("^a{,2}$", "aaa", False), ("^(a|aa)+$", "a" * 99 + "!", False)],
)
def test_patterns_are_pythons_and_cannot_hang(pattern, text, is_accepted):
    schema = {"properties": {"text": {"pattern": pattern}}}
    assert (argument_problem(schema, {"text": text}) is None) == is_accepted


def test_a_schema_fetches_nothing(tmp_path):
    (other := tmp_path / "other.json").write_text("true")
    assert "cannot be used" in argument_problem({"$ref": other.as_uri()}, {})


def test_a_value_that_kiln_would_refuse_is_pointed_out(runner):
    result = runner.call(tool("pair", "def run(): return 1, 2"))
    assert result.output == "[1, 2]"
    assert result.warnings == ["This works here, but Kiln would refuse the tuple (use list(...))."]


def test_a_failure_is_a_value_until_raised(runner):
    result = runner.call(tool("bad", "def run(): assert False"))
    assert result.error == "AssertionError"
    with pytest.raises(CallFailed) as raised:
        result.raise_for_failure()
    assert "    def run(): assert False" in raised.value._render_traceback_()


def test_names_mean_the_draft_and_else_the_saved_tool(project, runner):
    project.tools.save(tool("which", "def run(): return 'saved'"))
    assert runner.call("which").output == "saved"
    runner.catalog.drafts["which"] = tool("which", "def run(): return 'draft'")
    assert runner.call("which").output == "draft"
    with pytest.raises(KilnError, match="which"):
        runner.call("whic")


@pytest.mark.parametrize(
    ("call", "output"),
    [("add(a=0.1, b=0.2)", "0.30000000000000004"), ("divide(a=4, b=2, extra=1)", "2.0")],
)
def test_arithmetic(runner, call, output):
    result = runner.call(catching(f"tools.{call}", uses=("add", "divide")))
    assert result.output == result.tool_calls[0].output == output


@pytest.mark.parametrize(
    ("call", "error", "said"),
    [
        ("missing(1, a={1})", "ToolCallError", "JSON"),
        ("missing(1)", "ToolNotAllowed", "--uses missing"),
        ("add(1, a='x')", "ToolCallError", "keyword"),
        ("add(a='x', b=1)", "ToolCallError", 'a: "x"'),
        ("divide(a=1, b=0)", "ToolCallError", "zero"),
        ("call_kiln_api()", "ToolCallError", "only in the Kiln app"),
        ("not_yet()", "ToolCallError", "No tool is called 'not_yet'"),
    ],
)
def test_nested_calls_are_checked_in_kilns_order(runner, call, error, said):
    caller = catching(f"tools.{call}", uses=("add", "divide", "call_kiln_api", "not_yet"))
    kind, message, _ = runner.call(caller).value
    assert kind == error
    assert said in message


def test_a_callee_that_fails_or_times_out(project, runner):
    bad = project.tools.save(tool("bad", "def run(): raise KeyError('k')"))
    slow = project.tools.save(tool("slow", "def run():\n    while True: pass", timeout_seconds=1))
    allowed = {"tool_allowlist": [bad.tool_id, slow.tool_id]}
    result = runner.call(catching("tools.bad()", **allowed))
    assert result.value[:2] == ["ToolCallError", "bad failed: KeyError: 'k'"]
    assert "raise KeyError('k')" in result.value[2]
    assert result.tool_calls[0].error_type == "ToolCallError"
    assert runner.call(catching("tools.slow()", **allowed)).value[0] == "ToolTimeout"


def test_a_timeout_ends_the_nested_calls_too(runner):
    runner.catalog.drafts["slow"] = tool("slow", "def run():\n    while True: pass")
    result = runner.call(catching("tools.slow()", uses=("slow",), timeout_seconds=1))
    assert result.failure.kind == "timeout"
    assert not runner.sandbox._state.processes


def test_ten_levels_run_under_any_limit_on_calls():
    code = """
        def run(n):
            try: return tools.down(n=n + 1)
            except tools.ToolCallError as error: return f"{n} {error}"
    """
    with Runner(max_calls=1) as runner, ThreadPoolExecutor(3) as threads:
        runner.catalog.drafts["down"] = tool("down", code, uses=("down",))
        for result in threads.map(lambda _: runner.call("down", {"n": 1}), range(3)):
            assert result.output.startswith("10 Tools may call tools to a depth of 10")


def test_list_tools_and_unresolved_or_ambiguous_entries(project, runner):
    old = project.tools.save(tool("twin", "def run(): return 1"))
    new = project.tools.save(tool("twin", "def run(): return 2"))
    allowed = {"tool_allowlist": [ADD, "kiln_tool::code::404", old.tool_id, new.tool_id]}
    listed = runner.call(catching("tools.list_tools()", **allowed)).value
    assert [entry["name"] for entry in listed] == ["add", "kiln_tool::code::404", "twin", "twin"]
    assert listed[1]["description"].startswith("(unavailable:")
    assert "ambiguous" in runner.call(catching("tools.twin()", **allowed)).value[1]


def test_pinning_and_a_superseded_callee(project, runner):
    caller = catching("tools.inner()", uses=("inner", "add"))
    runner.catalog.drafts["inner"] = inner = tool("inner", "def run(): return 'old'")
    with pytest.raises(KilnError, match="unsaved draft"):
        runner.catalog.pin(caller)
    inner = project.tools.save(inner)
    saved = project.tools.save(runner.catalog.pin(caller))
    assert saved.tool_allowlist == [inner.tool_id, ADD]
    assert runner.catalog.names(saved) == ["inner", "add"]
    project.tools.save(tool("inner", "def run(): return 'new'"))
    result = runner.call(saved)
    assert result.output == "old"
    assert "%kiln_update inner" in result.warnings[0]


def test_stubs_answer_only_what_passes_the_checks(runner):
    def stubs(name, arguments):
        return f"stub {name}"

    assert (
        runner.call(catching("tools.later()", uses=("later",)), stubs=stubs).output == "stub later"
    )
    assert (
        runner.call(catching("tools.add()", uses=("add",)), stubs=stubs).value[0] == "ToolCallError"
    )


def test_a_grant_reaches_neither_callees_nor_a_file_with_the_same_name(
    project, runner, monkeypatch
):
    monkeypatch.setenv("THE_KEY", "a-long-secret")
    peek = "import os\ndef run(): return os.environ.get('THE_KEY', 'unset')"
    Project.open(project.folder).tools.save(tool("other", peek))
    theirs = tool("fetch", peek + " + '!'")
    theirs.origin = project.tools["other"].origin
    mine = tool("fetch", peek + " + tools.other()", uses=("other",))
    runner.grant(mine, Grants(env=["THE_KEY"]))
    result = runner.call(mine)
    assert result.output == "a-long-secretunset"
    assert "secret" not in repr(result)
    assert runner.call(theirs).output == "unset!"
    project.tools.save(runner.catalog.pin(mine))
    assert runner.call("fetch").output == "a-long-secretunset"


def test_without_confinement_code_from_disk_waits_for_trust(project):
    project.tools.save(tool("theirs", "def run(): return 1"))
    with Runner(project, confined=False) as runner:
        assert "NOT confined" in runner.enforced
        project.tools.save(tool("mine", "def run(): return 2"))
        assert runner.call("mine").output == "2"
        with pytest.raises(NotTrusted, match="--trust"):
            runner.call("theirs")
        assert "--trust" in runner.call(catching("tools.theirs()", uses=("theirs",))).value[1]
        project.trust = True
        assert runner.call("theirs").output == "1"


COUNTING = """
    import os
    seen = []
    def run(n):
        seen.append(n)
        print(n)
        if n == -1: os._exit(1)
        while n == -2: pass
        return [len(seen), 1 // n, os.getpid()]
"""


@pytest.mark.parametrize("confined", [None, False])
def test_reuse_keeps_a_process_until_it_crashes_hangs_or_is_killed(confined):
    counting = tool("counting", COUNTING, reuse=True, timeout_seconds=2)
    numbers = [1, 0, 1, -1, 1, -2, 1, 1]
    with Runner(confined=confined) as runner:
        results = list(runner.run_each(counting, [{"n": n} for n in numbers]))
        summary = [result.failure.kind if result.failure else result.value[0] for result in results]
        assert summary == [1, "exception", 3, "crash", 1, "timeout", 1, 2]
        assert [result.stdout for result in results] == [f"{n}\n" for n in numbers]
        count, _, pid = runner.call(counting, {"n": 1}).value
        assert count == 3
        assert runner.call(counting, {"n": 1}, reuse=False).value[0] == 1
        psutil.Process(pid).kill()
        count, _, pid = runner.call(counting, {"n": 1}).value
        assert count == 1
        edited = counting.changed(code=counting.code + "\n")
        assert runner.call(edited, {"n": 1}).value[0] == 1
    assert has_exited(pid)


def test_inside_an_event_loop_and_cancelled_with_its_task(runner):
    echo = tool("echo", "def run(n):\n    while n < 0: pass\n    return n")

    async def main():
        assert runner.call(echo, {"n": 1}).output == "1"
        results = await asyncio.gather(*(runner.acall(echo, {"n": n}) for n in range(20)))
        assert [result.value for result in results] == list(range(20))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runner.acall(echo, {"n": -1}), 0.3)
        assert not runner.sandbox._state.processes

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_caller_gets_a_sandbox_of_its_own(runner):
    needs_confinement(runner)
    parent = tool("parent", "import os\ndef run(): return os.getppid()")
    template = runner.call(parent).value
    if not (pid := os.fork()):
        os._exit(runner.call(parent).value in (template, None))
    assert os.waitpid(pid, 0)[1] == 0
    assert runner.call(parent).value == template
