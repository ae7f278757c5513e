import pickle
import random

import pytest

from kiln_core.store import CodeScorer, CodeTool, InvalidArtifact, Origin, StoreError, ToolServer
from tests.core.store.samples import MAKERS, SCHEMA, scorer, snapshot, tool, world


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "a/b: v1.2"}, r"cannot hold '/'.*Try 'a b v1 2'"),
        ({"name": "a__b"}, "one at a time"),
        ({"name": "x" * 121}, "1 to 120"),
        ({"tool_function_name": "Add"}, "lower-case"),
        ({"tool_description": ""}, "tool_description"),
        ({"timeout_seconds": 0}, "timeout_seconds"),
        ({"timeout": 3}, "timeout"),
        ({"parameters_schema": {"type": "array"}}, '"type": "object"'),
        ({"parameters_schema": {"type": "object", "properties": {"a": {"type": "int"}}}}, "int"),
        ({"parameters_schema": {"type": "object", "properties": {"from": {}}}}, "keyword"),
        ({"parameters_schema": {**SCHEMA, "patternProperties": {r"\p{L}": {}}}}, "regex"),
        ({"tool_allowlist": ["add"]}, "not the id"),
        ({"tool_allowlist": ["kiln_tool::skill::1"]}, "not the id"),
        ({"tool_allowlist": ["kiln_tool::llm"] * 2}, "twice"),
        ({"id": "1", "tool_allowlist": ["kiln_tool::code::1"]}, "its own id"),
        ({"code": "def go(): pass"}, r"def run\(.*It defines go"),
        ({"code": "run = lambda: 1"}, "top-level"),
        ({"code": "if True:\n    def run(): pass"}, "top-level"),
        ({"code": "def run(): pass\nreturn 1"}, "line 2.*outside function"),
        ({"code": "def run(): pass\0"}, "null bytes"),
        ({"code": "def run(): '\ud800'"}, "UTF-8"),
        ({"code": "def run(): pass\n#" + "é" * 32_760}, "65,537 bytes"),
        ({"code": "def run(): return " + "1+" * 30_000 + "1"}, "does not compile"),
    ],
)
def test_a_bad_value_is_refused_with_its_rule(fields, words):
    with pytest.raises(InvalidArtifact, match=words):
        tool(**fields)


def test_a_syntax_error_has_the_line_that_the_editor_shows():
    with pytest.raises(InvalidArtifact, match=r"line 3.*\n    return \)") as raised:
        tool(code="def run():\n    return )\n", origin=Origin(first_line=2))
    assert (raised.value.field, raised.value.line) == ("code", 3)


def test_assignment_is_checked_and_a_refused_value_is_not_kept():
    made = tool(code="async def run(): pass")
    with pytest.raises(InvalidArtifact):
        made.code = "x = 1"
    assert made.code == "async def run(): pass"


def test_a_save_checks_what_slipped_past_the_model(project):
    with pytest.raises(InvalidArtifact, match="def run"):
        project.tools.save(tool().model_copy(update={"code": ""}))
    with pytest.raises(InvalidArtifact, match="pin"):
        project.tools.save(tool(uses=["other"]))
    odd = {"type": "object", "properties": {"a": {"default": float("nan")}}}
    with pytest.raises(InvalidArtifact, match="parameters_schema"):
        project.tools.save(tool(parameters_schema=odd))
    with pytest.raises(InvalidArtifact, match="takes a CodeTool"):
        project.tools.save(scorer())
    assert list(project.folder.iterdir()) == [project.path]


def test_model_dump_keeps_the_code_and_writes_nothing(project):
    saved = project.tools.save(tool())
    before = snapshot(project.folder)
    assert CodeTool(**saved.model_dump(), model_type="code_tool").code == tool().code
    assert snapshot(project.folder) == before


@pytest.mark.parametrize("make", MAKERS.values())
def test_a_clone_is_new_and_does_the_same(make):
    original = make(origin=Origin(from_disk=True))
    clone = original.clone(description="Mine")
    assert clone.id != original.id
    assert clone.behaviour() == original.behaviour()
    assert clone.origin.from_disk
    assert pickle.loads(pickle.dumps(clone)) == clone != original


def test_seeding_random_does_not_repeat_ids():
    ids = set()
    for _ in range(2):
        random.seed(0)
        ids.add(tool().id)
    assert len(ids) == 2


@pytest.mark.parametrize(
    ("name", "key"),
    [("exact", "exact"), ("Is Short", "is_short"), ("café", "café"), ("3 words", "scorer_3_words")],
)
def test_a_display_name_gives_an_identifier(name, key):
    assert scorer(name=name).key == key


def test_scores():
    assert scorer().score_keys == {"short": "pass_fail"}
    assert scorer(name="한국").score_keys == {"score": "pass_fail"}
    assert scorer(scores={"F1-score": "five_star"}).score_keys == {"f1score": "five_star"}
    for scores in {}, {"a": "custom"}, {"日本": "pass_fail"}, {"A": "pass_fail", "a": "pass_fail"}:
        with pytest.raises(InvalidArtifact, match="scores"):
            scorer(scores=scores)
    with pytest.raises(InvalidArtifact, match="name"):
        CodeScorer(code=scorer().code)


def test_a_world_has_its_own_size_limit_and_needs_a_real_seed():
    assert len(world(code="app = 1\n" + "# padding\n" * 200_000).code) > 2_000_000
    with pytest.raises(InvalidArtifact, match="4,194,304"):
        world(code="#" * (4 * 2**20 + 1))
    with pytest.raises(InvalidArtifact, match="SQLite"):
        world(seed=b"CREATE TABLE t (n)")


@pytest.mark.parametrize(
    ("type", "properties"),
    [
        ("local_mcp", {}),
        ("local_mcp", {"command": "x", "args": "a b"}),
        ("local_mcp", {"command": "x", "env_vars": {"A-B": "1"}}),
        ("local_mcp", {"command": "x", "env_vars": {"K": "1"}, "secret_env_var_keys": ["K"]}),
        ("remote_mcp", {"server_url": "ftp://example.invalid"}),
        ("remote_mcp", {"server_url": "https://example.invalid", "headers": {"X": "a\nb"}}),
    ],
)
def test_a_server_that_kiln_would_refuse_or_that_holds_a_secret_is_not_saved(
    project, type, properties
):
    with pytest.raises(StoreError, match="properties"):
        project.servers.save(ToolServer(name="s", type=type, properties=properties))
    assert project.servers.all() == []
