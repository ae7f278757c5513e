import inspect
import sys

from kiln_core import CodeScorer, CodeTool, authoring


def save(runner, name, body, *uses, **fields):
    tool = CodeTool(
        name=name,
        tool_function_name=name,
        tool_description=name,
        parameters_schema={"type": "object", "properties": {}},
        code=f"from kiln import tools\ndef run(): return {body}",
        uses=uses,
        **fields,
    )
    return authoring.save(runner, tool).artifact


def updated(runner, name=None):
    return sorted(result.artifact.key for result in authoring.update_callers(runner, name))


def test_callers_of_callers_follow_with_one_version_each(runner, project):
    save(runner, "leaf", "'old'")
    save(runner, "middle", "tools.leaf()", "leaf")
    save(runner, "both", "tools.middle() + tools.leaf()", "middle", "leaf")
    scorer = CodeScorer(name="judge", code="def score(output): return 1", uses=("both",))
    authoring.save(runner, scorer)
    save(runner, "leaf", "'new'")
    assert runner.call("both", {}).output == "oldold"

    assert updated(runner, "leaf") == ["both", "judge", "middle"]
    assert runner.call("both", {}).output == "newnew"
    assert project.scorers["judge"].tool_allowlist == [project.tools["both"].tool_id]
    assert len(project.tools.versions("both")) == 2
    assert updated(runner) == []


def test_naming_a_tool_leaves_other_old_versions_alone(runner):
    save(runner, "one", "'a'")
    save(runner, "two", "'b'")
    save(runner, "caller", "tools.one() + tools.two()", "one", "two")
    save(runner, "one", "'A'")
    save(runner, "two", "'B'")
    updated(runner, "two")
    assert runner.call("caller", {}).output == "aB"


def test_tools_that_call_each_other_settle(runner, project):
    save(runner, "ping", "1")
    save(runner, "pong", "2", "ping")
    save(runner, "ping", "3", "pong")
    assert updated(runner) == ["ping", "pong"]
    ping, pong = project.tools["ping"], project.tools["pong"]
    assert (ping.tool_allowlist, pong.tool_allowlist) == ([pong.tool_id], [ping.tool_id])


def test_going_back_to_an_old_version_brings_back_its_callers(runner, project):
    first = save(runner, "leaf", "'old'")
    save(runner, "middle", "tools.leaf()", "leaf")
    top = save(runner, "top", "tools.middle()", "middle")
    save(runner, "leaf", "'new'")
    updated(runner)
    project.tools.unarchive(first)
    updated(runner)
    assert project.tools["top"].id == top.id


def test_a_chain_of_callers_may_be_longer_than_the_stack(runner, project):
    names = [f"link_{number}" for number in range(120, 0, -1)]
    for name, callee in zip(names, [None, *names], strict=False):
        save(runner, name, "1", *filter(None, [callee]))
    save(runner, names[0], "2")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 60)
    try:
        assert updated(runner) == sorted(names[1:])
    finally:
        sys.setrecursionlimit(limit)
    assert updated(runner) == []


def test_a_tool_keeps_the_old_version_of_itself_that_it_lists(runner, project):
    leaf, old = save(runner, "leaf", "1"), save(runner, "wrapper", "1")
    save(runner, "wrapper", "2", tool_allowlist=[old.tool_id, leaf.tool_id])
    leaf = save(runner, "leaf", "2")
    assert updated(runner) == ["wrapper"]
    assert project.tools["wrapper"].tool_allowlist == [old.tool_id, leaf.tool_id]
