import importlib
import json
import subprocess
import sys

import pytest

from kiln_core import CodeTool, Project, Runner, authoring
from kiln_core.authoring.conversion import has_conversion
from kiln_core.authoring.functions import bring

CODE = '''
import enum
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

from pydantic import BaseModel, Field, field_validator


class Cabin(enum.Enum):
    FIRST = "first"
    COACH = "coach"


class Seat(BaseModel):
    title: str
    cabin: Cabin = Cabin.COACH
    booked: datetime = datetime.now()

    @field_validator("title")
    @classmethod
    def not_the_cockpit(cls, title):
        if title == "cockpit":
            raise ValueError("that seat is the pilot's")
        return title


@dataclass
class Stay:
    start: date


async def run(
    day: date,
    seats: list[Seat],
    stay: Stay,
    id: UUID,
    price: Decimal,
    place: tuple[float, float],
    tags: set[str],
    bags: dict[int, str],
    count: int = Field(3, ge=1),
):
    """Quote."""
    if count == 13:
        Seat(title="cockpit")
    values = day, seats[0], seats[0].cabin, stay.start, id, price, place, tags, min(bags)
    return [type(value).__name__ for value in values] + [str(price * count)]
'''
GOOD = {
    "day": "2027-03-01",
    "seats": [{"title": "1A", "cabin": "first"}],
    "stay": {"start": "2027-03-02"},
    "id": "12345678-1234-5678-1234-567812345678",
    "price": 0.1,
    "place": [1, 2.5],
    "tags": ["a"],
    "bags": {"1": "red"},
}
TYPES = ["date", "Seat", "Cabin", "date", "UUID", "Decimal", "tuple", "set", "int", "0.3"]
IN_KILN = """
import asyncio, json, sys
from kiln_ai.datamodel import Project
from kiln_ai.tools.code_tool import PythonCodeTool

if __name__ == "__main__":
    project, replies = Project.load_from_file(sys.argv[1]), []
    for tool in project.code_tools():
        for arguments in json.loads(sys.argv[2]):
            reply = asyncio.run(PythonCodeTool(tool, project).run(**arguments))
            replies.append(reply.error_message or reply.output)
    print(json.dumps(replies))
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with Runner(Project.open(tmp_path_factory.mktemp("typed") / "demo", create=True)) as runner:
        yield runner


@pytest.fixture(scope="module")
def quote(runner):
    postponed = authoring.draft_tool(runner, "later", "from __future__ import annotations\n" + CODE)
    authoring.save(runner, postponed.artifact)
    return authoring.save(runner, authoring.draft_tool(runner, "quote", CODE).artifact).artifact


def test_run_gets_real_objects(runner, quote):
    assert runner.call(quote, GOOD).value == runner.call("later", GOOD).value == TYPES


def test_the_schema_is_written_out_and_holds_nothing_from_the_clock(runner, quote):
    schema = quote.parameters_schema
    assert schema["properties"]["seats"]["items"]["properties"] == {
        "title": {"type": "string"},
        "cabin": {"enum": ["first", "coach"], "type": "string", "default": "coach"},
        "booked": {"format": "date-time", "type": "string", "pattern": r"^\d{4}-\d{2}-\d{2}"},
    }
    assert schema["properties"]["count"] == {"type": "integer", "minimum": 1, "default": 3}
    assert "count" not in schema["required"]
    for code, base in (CODE, None), (quote.code, None), (CODE, quote):
        again = authoring.draft_tool(runner, "quote", code, base=base).artifact
        assert authoring.save(runner, again).status == "unchanged"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"day": "March 1st"}, 'day: "March 1st" is not a valid date'),
        ({"day": "2027-02-30"}, "day: Input should be a valid date"),
        ({"seats": [{"title": "1A", "booked": "20270301"}]}, "is not a valid date-time"),
        ({"seats": [{"title": "cockpit"}]}, "seats[0].title: that seat is the pilot's (got"),
        ({"bags": {"x": "red"}}, "bags.x: Input should be a valid integer"),
        ({"seats": [{"title": "1A", "cabin": "roof"}]}, "first"),
    ],
)
def test_a_bad_value_is_an_argument_error(runner, quote, change, words):
    failure = runner.call(quote, GOOD | change).failure
    assert failure.kind == "arguments" and words in failure.message
    assert "https://" not in failure.message


def test_an_error_in_one_choice_of_a_union_names_only_what_was_sent(runner):
    code = CODE.replace("stay: Stay,", "stay: list[Seat] | Stay,")
    tool = authoring.draft_tool(runner, "either", code).artifact
    message = runner.call(tool, GOOD | {"stay": [{"title": "cockpit"}]}).failure.message
    assert message.startswith("stay[0].title: that seat is the pilot's (got 'cockpit')")


def test_a_default_is_shown_only_if_the_source_spells_it_out(runner):
    code = """
import datetime as dt, enum, os
from decimal import Decimal
Cabin = enum.Enum("Cabin", {"FIRST": "first", "COACH": "coach"})
USUAL = Cabin.COACH
def run(
    cabin: Cabin = Cabin.FIRST, usual: Cabin = USUAL, both: list[Cabin] = [Cabin("coach")],
    price: Decimal = Decimal("9.50"), day: dt.date = dt.date(2027, 3, day=1),
    today: dt.date = dt.date.today(), chosen: Cabin = Cabin(os.getenv("CABIN", "first")),
):
    return repr([cabin, usual, both, price, day])
"""
    tool = authoring.draft_tool(runner, "defaults", code).artifact
    properties = tool.parameters_schema["properties"]
    defaults = {name: of["default"] for name, of in properties.items() if "default" in of}
    assert list(defaults.values()) == ["first", "coach", ["coach"], "9.50", "2027-03-01"]
    assert runner.call(tool, defaults).output == runner.call(tool).output


def test_a_constant_that_changes_is_not_shown_with_the_wrong_value(runner):
    code = "A = B = 1\nif A:\n    B += 1\ndef run(a: int = A, b: int = B): ...\nA = 3\n"
    properties = authoring.draft_tool(runner, "t", code).artifact.parameters_schema["properties"]
    assert properties == {"a": {"type": "integer", "default": 1}, "b": {"type": "integer"}}


def test_an_imported_function_keeps_quoted_types_at_any_depth(runner, tmp_path, monkeypatch):
    (tmp_path / "quoted_types.py").write_text("""
from datetime import date, time
from typing import Annotated, Literal
def first(days: list["date"], at: Annotated["time", "When."], by: "Literal['air', 'sea']"):
    return f"{days[0]:%A} {at:%H} {by}"
""")
    monkeypatch.syspath_prepend(tmp_path)
    code = bring(importlib.import_module("quoted_types").first, "run", {}).code
    tool = authoring.draft_tool(runner, "first", code, folder=tmp_path).artifact
    arguments = {"days": ["2027-03-01"], "at": "09:30", "by": "air"}
    assert runner.call(tool, arguments).output == "Monday 09 air"
    assert runner.call(tool, arguments | {"by": "road"}).failure.kind == "arguments"


def test_a_validator_may_read_other_forms_of_date(runner):
    code = """
from datetime import date, datetime
from typing import Annotated
from pydantic import BeforeValidator
def run(day: Annotated[date | None, BeforeValidator(lambda text: datetime.strptime(text, "%Y"))]):
    return str(day)
"""
    tool = authoring.draft_tool(runner, "year", code).artifact
    assert runner.call(tool, {"day": "2027"}).output == "2027-01-01"


def test_a_validation_error_in_the_body_is_the_authors(runner, quote):
    assert runner.call(quote, GOOD | {"count": 13}).failure.kind == "exception"


def test_kiln_and_plain_pytest_give_run_the_same(runner, quote, kiln_python, tmp_path):
    (script := tmp_path / "in_kiln.py").write_text(IN_KILN)
    calls = json.dumps([GOOD, GOOD | {"day": "2027-02-30"}])
    command = [kiln_python, script, runner.project.path, calls]
    replies = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert [json.loads(reply) for reply in replies[::2]] == [TYPES, TYPES]
    assert all("valid date" in reply for reply in replies[1::2])

    test = f"import tool\nasync def test_it(): assert await tool.run(**{GOOD}) == {TYPES}\n"
    runner.project.tools.save_file(quote, "test_tool.py", test)
    subprocess.run([sys.executable, "-m", "pytest", "-q", quote.folder], check=True, cwd=tmp_path)


def test_a_tool_that_was_saved_with_plain_values_keeps_them(runner):
    code = "from datetime import date\ndef run(day: date): return type(day).__name__\n"
    schema = {"type": "object", "properties": {"day": {"type": "string"}}, "required": ["day"]}
    names = {"name": "old", "tool_function_name": "old", "tool_description": "Old."}
    old = CodeTool(**names, parameters_schema=schema, code=code)
    edited = authoring.draft_tool(runner, "old", f"{code}# An edit.\n", base=old)
    for tool in old, edited.artifact:
        assert runner.call(tool, {"day": "2027-03-01"}).output == "str"
    assert "stay plain JSON" in " ".join(edited.warnings)


def test_the_line_goes_when_no_parameter_needs_it(runner):
    typed = authoring.draft_tool(runner, "t", "def run(a: set[int]): ...\n").artifact
    plain = authoring.draft_tool(runner, "t", typed.code.replace("set", "list"), base=typed)
    assert has_conversion(typed.code) and plain.artifact.code == "def run(a: list[int]): ...\n"


def test_a_data_frame_becomes_records(runner):
    code = """
import pandas
def run():
    frame = pandas.DataFrame({"k": ["a", "b"], "n": [1, None], "on": pandas.Timestamp(2027, 3, 1)})
    return {"rows": frame[frame.k == "b"], "sums": frame.groupby("k")[["n"]].sum()}
"""
    names = {"name": "f", "tool_function_name": "f", "tool_description": "F."}
    tool = CodeTool(**names, parameters_schema={"type": "object", "properties": {}}, code=code)
    result = runner.call(tool)
    assert result.value == {
        "rows": [{"k": "b", "n": None, "on": "2027-03-01T00:00:00"}],
        "sums": [{"k": "a", "n": 1.0}, {"k": "b", "n": 0.0}],
    }
    assert "to_dict('records')" in result.warnings[0]
