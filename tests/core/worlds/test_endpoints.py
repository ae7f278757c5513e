"""Every argument reaches its endpoint, providers accept every tool, and replies are as written."""

import re
import sqlite3
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from kiln_core.guest.worlds.accepted_forms import NOT_IN_TOOL_NAME, accepted_names
from kiln_core.worlds import Episode, seed_from_sql
from kiln_core.worlds.awm_source import for_awm_runners
from kiln_core.worlds.seeds import _statements
from tests.core.worlds.samples import BARE, SEED, library

DESK = r"""
from typing import Any, Literal
from fastapi import Body, Form, Header, Path, Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

class Patch(BaseModel):
    assignee: str | None = None
    tags: list[str] | None = None
    id: int | None = None
    extra: Any = None
    point: tuple[int, str] | None = None
    word: str = Field("a", pattern=r"^\p{L}+$")
class Note(BaseModel):
    text: str
class Cat(BaseModel):
    kind: Literal["cat"]
class Dog(BaseModel):
    kind: Literal["dog"]
class Owner(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")

def tool(path):
    return lambda function: app.post(path, operation_id=function.__name__)(function)

@tool("/patch")
def patch(body: Patch): return body.model_dump(exclude_unset=True)
@tool("/patch/{id}")
def move(id: int, body: Patch): return [id, body.id]
@tool("/optional")
def optional(note: Note | None = None): return note
@tool("/many")
def many(notes: list[Note]): return notes
@tool("/bare")
def bare(text: str | None = Body(None)): return text
@tool("/either")
def either(pet: Cat | Note): return pet
@tool("/counts")
def counts(counts: dict[str, int]): return counts
@tool("/owner")
def owner(owner: Owner): return owner
@tool("/form")
def form(name: str = Form("nobody"), tags: list[int] = Form([])): return [name, tags]
@tool("/header")
def header(note: Note, text: str = Header("unsent")): return [note.text, text]
@tool("/find")
def find(n: int | None = None, tags: list[str] | None = Query(None), limit: int | None = 10):
    return [n, tags, limit]
@tool("/alias")
def alias(size: int = Query(alias="page[size]", examples={"one": {"value": 1}})): return size
@tool("/users/{name}")
def user(name: str): return name
@tool("/users/{name}/posts")
def posts(name: str): return "another endpoint"
@tool("/files/{name:path}")
def file(name: str): return name
@tool("/text")
def text(): return PlainTextResponse('{"a": 1.10}')
@tool("/exact")
def exact(): return Response('{"a":1.10,"b":1e400}', media_type="application/json")
@tool("/latin")
def latin(): return Response("café".encode("latin-1"), media_type="text/csv; charset=latin-1")

app.get("/dotted", operation_id="tickets.list")(lambda: "dotted")
app.get("/plain", operation_id="tickets_list")(lambda: "plain")
@app.get("/organizations/{organization_id}/projects/open_tickets")
def list_open_tickets_of_project(organization_id: int): return "long"
"""
LONG_ID = "list_open_tickets_of_project_organizations__organization_id__projects_open_tickets_get"
PROVIDERS_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@pytest.fixture(scope="module")
def desk(warm_runner):
    with Episode(warm_runner, library(BARE + DESK)) as episode:
        yield episode


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("patch", {"assignee": None, "tags": None}, {"assignee": None, "tags": None}),
        ("patch", {}, {}),
        ("patch", {"extra": [1], "point": [1, "a"]}, {"extra": [1], "point": [1, "a"]}),
        ("patch", {"word": "é"}, {"word": "é"}),
        ("move", {"id": 1, "body_id": 2}, [1, 2]),
        ("optional", {"text": "a"}, {"text": "a"}),
        ("optional", {}, None),
        ("many", {"body": [{"text": "a"}]}, [{"text": "a"}]),
        ("many", {"body": []}, []),
        ("bare", {"body": "a"}, "a"),
        ("either", {"body": {"text": "a"}}, {"text": "a"}),
        ("counts", {}, {}),
        ("counts", {"a": 1}, {"a": 1}),
        ("owner", {"pet": {"kind": "dog"}}, {"pet": {"kind": "dog"}}),
        ("form", {"name": "a&b", "tags": [1, 2]}, ["a&b", [1, 2]]),
        ("header", {"text": "a"}, ["a", "unsent"]),
        ("find", {"n": None, "tags": None}, [None, None, 10]),
        ("find", {"n": 0, "tags": ["a", "b"], "limit": 1}, [0, ["a", "b"], 1]),
        ("alias", {"page_size_": 3}, 3),
        ("user", {"name": "bo/posts"}, "bo/posts"),
        ("user", {"name": ""}, ""),
        ("file", {"name": "a/b.txt"}, "a/b.txt"),
    ],
)
def test_the_endpoint_gets_the_arguments_that_its_schema_allows(desk, name, arguments, expected):
    schema = desk.tools_by_name()[name].parameters_schema
    assert "word" in arguments or Draft202012Validator(schema).is_valid(arguments)
    assert name == "counts" or arguments.keys() <= schema["properties"].keys()
    assert desk.call(name, arguments) == expected


def test_a_value_that_cannot_arrive_is_refused(desk):
    assert "None is not of type 'integer'" in desk.try_call("find", {"limit": None}).output
    assert "Status code: 422" in desk.try_call("patch", {"word": "1"}).output


def nodes(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from nodes(child)


def test_providers_accept_every_name_and_schema(desk):
    meta = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    for tool in desk.tools:
        schema = tool.parameters_schema
        assert all(map(PROVIDERS_NAME.fullmatch, [tool.name, *schema["properties"]]))
        meta.validate(schema)
        assert all(node["items"] for node in nodes(schema) if node.get("type") == "array")
        assert "#/components" not in str(schema)


def test_what_is_renamed_answers_to_both_names(desk, capsys):
    tools = desk.tools_by_name()
    for given_id, expected in {"tickets.list": "dotted", "tickets_list": "plain"}.items():
        assert desk.call(given_id) == desk.call(tools[given_id].name) == expected
    for name in (LONG_ID, tools[LONG_ID].name):
        assert desk.call(name, organization_id=1) == "long"
    assert desk.call("alias", {"page[size]": 3}) == 3
    assert capsys.readouterr().err == ""


@settings(derandomize=True)
@given(st.sets(st.text("a.é_-1", min_size=1, max_size=3) | st.text("ab", min_size=63, max_size=66)))
def test_names_stay_distinct_and_good_ones_stay_as_they_are(names):
    accepted = accepted_names(names, NOT_IN_TOOL_NAME)
    assert len(set(filter(PROVIDERS_NAME.fullmatch, accepted.values()))) == len(names)
    assert all(accepted[name] == name for name in names if PROVIDERS_NAME.fullmatch(name))


def test_a_response_is_as_written(desk):
    assert desk.try_call("text").output == '{"a": 1.10}'
    assert desk.try_call("exact").output == '{\n  "a": 1.10,\n  "b": 1e400\n}'
    assert desk.try_call("latin").output == "café"


READ_ONLY = [
    "sqlite3.connect('file:shop.db?mode=ro', uri=True)",
    "sqlite3.connect('file:/srv/shop.db?cache=private&immutable=1', uri=True)",
    "sqlalchemy.create_engine('sqlite:///file:shop.db?mode=ro&uri=true').raw_connection()",
]


@pytest.mark.parametrize("connect", READ_ONLY)
def test_a_read_only_connection_reads_the_clone_and_cannot_write(warm_runner, connect):
    code = f"""{BARE}import sqlalchemy
@app.post("/sql", operation_id="sql")
def sql(text: str):
    db = {connect}
    rows = db.execute(text).fetchall()
    db.commit()
    return rows
"""
    with Episode(warm_runner, library(code)) as episode:
        assert episode.call("sql", text="SELECT count(*) FROM books") == [[2]]
        assert "readonly" in episode.try_call("sql", {"text": "DELETE FROM books"}).failure.message
        assert not episode.changes()


def test_an_exported_world_keeps_a_connection_read_only(tmp_path):
    (tmp_path / "world.db").write_bytes(seed_from_sql(SEED))
    code = for_awm_runners(f"import sqlite3\n{READ_ONLY[0]}.execute('DELETE FROM books')")
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "readonly database" in ran.stderr


def test_a_seed_is_scanned_once_however_many_semicolons_it_holds(monkeypatch):
    scanned, is_complete = [], sqlite3.complete_statement
    monkeypatch.setattr(
        sqlite3, "complete_statement", lambda sql: scanned.append(len(sql)) or is_complete(sql)
    )
    values, steps = ",".join(["('a; b')"] * 10_000), "SELECT 'a long enough step'; " * 1000
    sql = f"""CREATE TABLE t (text); INSERT INTO t VALUES {values};
    CREATE TRIGGER g AFTER DELETE ON t BEGIN {steps} END; INSERT INTO t VALUES ('last')"""
    (database := sqlite3.connect(":memory:")).deserialize(seed_from_sql(sql))
    assert database.execute("SELECT count(*) FROM t").fetchone() == (10_001,)
    assert sum(scanned) < 2 * len(sql)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_comment_in_a_seed_ends_with_its_line(end):
    sql = end.join(["CREATE TABLE t (a);", "-- It's; fine.", "INSERT INTO t VALUES (1);"])
    (database := sqlite3.connect(":memory:")).deserialize(seed_from_sql(sql))
    assert database.execute("SELECT * FROM t").fetchall() == [(1,)]


SQL_PARTS = [*";;;'\"`[]\n-/*", "--", "/*", "*/", " x ", " END", " CREATE TRIGGER ", " EXPLAIN "]


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(SQL_PARTS), max_size=30).map("".join))
def test_sql_is_split_where_sqlite_says_that_a_statement_ends(sql):
    expected = [""]
    for character in sql:
        expected[-1] += character
        if character == ";" and sqlite3.complete_statement(expected[-1]):
            expected.append("")
    assert [statement for _, statement in _statements(sql)] == expected
