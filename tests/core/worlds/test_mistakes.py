"""The slips that authors make, and what each is told."""

import asyncio

import pytest

from kiln_core import World
from kiln_core.worlds import (
    AgentWorldModelEnv,
    Episode,
    ScriptedModel,
    WorldError,
    WorldFailed,
    WorldTask,
    check_world,
    import_folder,
)
from kiln_nb.cli import main
from tests.core.worlds.samples import BARE, library, verifier, write_folder

ADD, LIST = ("add_book", {"title": "Dune"}), ("list_books", {})


def rollouts(runner, model, count=1, **task):
    env = AgentWorldModelEnv(model_factory=lambda: model, runner=runner)
    task = WorldTask(world=library(), verifier=verifier(), **task)

    async def at_once():
        return await asyncio.gather(*(env.rollout(task) for _ in range(count)))

    return asyncio.run(at_once())


def test_one_scripted_model_serves_many_rollouts(warm_runner):
    model = ScriptedModel([[LIST, ADD], LIST, "Added."])
    results = rollouts(warm_runner, model, 4)
    results += rollouts(warm_runner, model, conversation_history=results[0].messages)
    seen = [(r.reward_result.reward, r.metrics["tool_calls"], r.final_response) for r in results]
    assert seen == [(1.0, 3, "Added.")] * 5


@pytest.mark.parametrize("turn", [("list_books",), {"title": "Dune"}, [], [LIST, "Done."], None])
def test_a_bad_turn_is_refused_when_the_script_is_written(turn):
    with pytest.raises(ValueError, match="A turn is text"):
        ScriptedModel([turn])


@pytest.mark.parametrize("model", ["gpt-4.1", None, ScriptedModel])
def test_what_is_not_a_model_never_reaches_strands(warm_runner, monkeypatch, model):
    monkeypatch.setattr("kiln_core.worlds.env.Agent", lambda **_: pytest.fail("It got there."))
    with pytest.raises(WorldError, match="needs a Strands model"):
        rollouts(warm_runner, model)


@pytest.mark.parametrize(
    "setting",
    [
        {"tool_call_timeout": -1},
        {"verify_timeout": "60"},
        {"max_tool_iters": "10"},
        {"model_factory": ScriptedModel([])},
    ],
)
def test_a_bad_setting_is_named_at_once(warm_runner, setting):
    with pytest.raises(WorldError, match=next(iter(setting))):
        AgentWorldModelEnv(**{"model_factory": ScriptedModel, "runner": warm_runner} | setting)


def test_a_call_by_hand_takes_a_dict_and_tells_of_a_misspelt_argument(warm_runner, capsys):
    with Episode(warm_runner, library()) as episode:
        assert episode.call("list_books", {"ids": [2]}) == ["Kim"]
        assert capsys.readouterr().err == ""
        assert episode.call("list_books", id=[2]) == ["Emma", "Kim"]
        assert capsys.readouterr().err == "list_books lists no argument 'id'. It takes ids.\n"


def test_the_check_finds_endpoints_that_no_agent_can_call(warm_runner):
    code = f"""{BARE}
from fastapi import Body, Cookie, Header, UploadFile

@app.post("/a", operation_id="header")
def header(user: str = Header()): ...
@app.post("/b", operation_id="cookie")
def cookie(user: str = Cookie()): ...
@app.post("/c", operation_id="upload")
def upload(file: UploadFile): ...
@app.post("/e", operation_id="fine")
def fine(title: str = Body(embed=True), user: str = Header("")): ...
"""
    world = World(name="w", code=code)
    found = {(each.kind, each.subject) for each in check_world(warm_runner, world).findings}
    with Episode(warm_runner, world) as episode:
        given = {"title": "Emma", "file": "x"}
        failing = [t.name for t in episode.tools if episode.try_call(t.name, given).is_error]
    assert found == {("uncallable_endpoint", name) for name in failing}
    assert len(found) == 3


@pytest.mark.parametrize(
    ("said", "warns"), [(True, True), ("Completed", True), ("complete", False), ("no", False)]
)
def test_a_verdict_that_was_meant_as_complete_is_pointed_out(warm_runner, said, warns):
    with Episode(warm_runner, library()) as episode:
        verdict = episode.verify(verifier(f"return {{'result': {said!r}}}"))
    assert (verdict.complete, bool(verdict.warning)) == (said == "complete", warns)


def test_a_world_without_an_app_shows_none_of_our_frames(warm_runner):
    with pytest.raises(WorldFailed, match="needs a top-level `app") as raised:
        Episode(warm_runner, World(name="w", code="api = 1"))
    assert "Traceback" not in str(raised.value)


def test_an_import_that_cannot_begin_makes_no_project(tmp_path):
    folder, project = write_folder(tmp_path / "awm"), tmp_path / "project"
    assert main(["world", "import", str(project), str(folder), "--only", "twon"]) == 1
    envs = folder / "gen_envs.jsonl"
    envs.write_text(envs.read_text(), encoding="utf-16")
    assert main(["world", "import", str(project), str(folder)]) == 1
    assert not project.exists()


def test_a_description_in_another_encoding_is_not_lost_in_silence(project, tmp_path):
    folder = write_folder(tmp_path / "awm")
    row = '{"name": "town_library", "description": "Café"}'
    (folder / "gen_scenario.jsonl").write_text(row, encoding="cp1252")
    (problem,) = import_folder(project, folder).problems
    assert "gen_scenario.jsonl, line 1" in problem and "again as UTF-8" in problem


def test_the_check_finds_a_route_with_two_methods(warm_runner):
    code = f"{BARE}app.api_route('/a', methods=['PUT', 'POST'], operation_id='a')(lambda: 1)"
    (finding,) = check_world(warm_runner, World(name="w", code=code)).findings
    assert (finding.kind, finding.subject) == ("hidden_endpoint", "a")
