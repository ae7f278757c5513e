"""The fixture's contract, in a test that belongs to no artifact."""

import asyncio

import pytest
from kiln import async_tools, tools


def test_checks_come_in_kilns_order_and_every_call_is_recorded(kiln_tools):
    with pytest.raises(tools.ToolNotAllowed):
        tools.find("positional")
    kiln_tools.set_error("find", KeyError("registered"))
    with pytest.raises(tools.ToolCallError):
        tools.find("positional")
    with pytest.raises(KeyError):
        tools.find(a=1)
    kiln_tools.set("find", lambda a: str(a))
    assert asyncio.run(async_tools.find(a=2)) == kiln_tools.call("find", (), {"a": 2}) == "2"
    assert [call.arguments for call in kiln_tools.calls] == [{}, {}, {"a": 1}, {"a": 2}, {"a": 2}]


def test_declarations_and_reset(kiln_tools):
    kiln_tools.set("find", "x", declaration={"description": "Finds."})
    assert tools.list_tools() == [{"name": "find", "description": "Finds."}]
    tools.find()
    kiln_tools.reset()
    assert kiln_tools.calls == kiln_tools.list_tools() == []


def test_replies_are_text_and_errors_are_instances(kiln_tools):
    with pytest.raises(TypeError, match=r"json\.dumps"):
        kiln_tools.set("find", {"a": 1})
    with pytest.raises(TypeError, match="instance"):
        kiln_tools.set_error("find", KeyError)
    kiln_tools.set("find", lambda: 1)
    with pytest.raises(TypeError, match="must return a str"):
        tools.find()


def test_expected_calls_are_answered_once_each_and_verified(kiln_tools):
    for page, reply in (1, "first"), (1, "again"), (2, "other"):
        kiln_tools.expect("find", {"pages": [page]}, reply)
    assert [tools.find(pages=(1,)), tools.find(pages=[1])] == ["first", "again"]
    with pytest.raises(tools.ToolNotAllowed, match=r"expects find\(pages=\[2\]\)"):
        tools.find(pages=[1])
    with pytest.raises(AssertionError, match=r"not expected: find.*\nnever called: find"):
        kiln_tools.verify()
