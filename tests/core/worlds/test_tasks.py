"""Tasks as data, the one-line verifier, and where solutions come from."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiln_core import Runner, Verifier
from kiln_core.guest.worlds import made_up, tables
from kiln_core.rollouts import rollout
from kiln_core.store import InvalidArtifact
from kiln_core.worlds import (
    AwmFolder,
    Episode,
    RewardResult,
    RolloutResult,
    ScriptedModel,
    WorldError,
    WorldTask,
    draft_verifier,
    export_folder,
    import_folder,
    solved_by,
)
from tests.core.worlds.samples import library, write_folder, write_lines
from tests.core.worlds.shop import CANCEL, CODE, NOW, SAME, judge, shop

BY_TITLE = """\
def verify_task_completion(final_db_path, task):
    titles = sqlite3.connect(final_db_path).execute("SELECT title FROM books").fetchall()
    return sum((title,) in titles for title in task["titles"]) / len(task["titles"])
"""
TASKS = [
    {"id": "one", "task": "Add Dune.", "titles": ["Dune"]},
    {"id": 7, "task": "Add both.", "titles": ["Dune", "Ada"], "solution": [], "answer": ""},
    {"task": "Add Emma.", "titles": ["Emma"], "setup": "DELETE FROM books"},
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def by_title(**fields):
    return Verifier(name="by_title", code=BY_TITLE, world="library", **{"tasks": TASKS} | fields)


def test_the_new_fields_are_saved_and_make_versions(project):
    project.worlds.save(library(now=NOW, system_prompt="Be kind.", ends=["lend"]))
    world = project.worlds["library"]
    assert (world.now, world.system_prompt, world.ends) == (NOW, "Be kind.", ["lend"])
    assert project.worlds.save_version(world.clone(now=None)).status == "updated"
    project.verifiers.save(by_title())
    assert project.verifiers["by_title"].tasks == [*TASKS[:2], TASKS[2] | {"id": "2"}]
    one = project.verifiers.save(by_title(tasks=[], task="Wait.", solution=[], answer=""))
    assert (one.solution, one.answer) == ([], "")
    assert project.verifiers.save_version(one.clone(solution=None)).status == "updated"


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(value=JSON)
def test_any_json_in_a_task_comes_back_from_disk(tmp_path_factory, value):
    tasks = [{"id": 1, "task": "Do.", "value": value, "solution": [("call", {"with": value})]}]
    path = tmp_path_factory.mktemp("pair") / "v" / "verifier.kiln"
    by_title(tasks=tasks).save_to_file(path)
    assert Verifier.load_from_file(path).tasks == tasks


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tasks": [{"id": 1, "task": "a"}, {"id": "1", "task": "b"}]}, "two tasks have the id"),
        ({"tasks": [{"id": "a", "text": "b"}]}, "in the task 'a', there is no \"task\""),
        ({"tasks": [{"task": "a", "solution": ["lend"]}]}, "call 1 must be a tool's name"),
        ({"tasks": [{"task": "a", "price": float("nan")}]}, "not plain JSON"),
        ({"tasks": {"task": "a"}}, "a list of dicts"),
        ({"task": "Both."}, "go in each task's own dict"),
    ],
)
def test_bad_tasks_are_refused(fields, message):
    with pytest.raises(InvalidArtifact, match=message):
        by_title(**fields)


def test_one_verifier_serves_each_task_with_its_own_setup_and_reward(warm_runner):
    world, verifier = library(), by_title()
    with Episode(warm_runner, world) as episode:
        episode.call("add_book", title="Dune")
        assert [episode.verify(verifier, task=id).reward for id in ("one", 7)] == [1, 0.5]
        with pytest.raises(KeyError, match="has 3 tasks, so name one"):
            episode.verify(verifier)
        with pytest.raises(WorldError, match="did not start from the setup"):
            episode.verify(verifier, task="2")
    with Episode(warm_runner, world, task=WorldTask(world=world, verifier=verifier, id="2")) as own:
        assert (own.call("list_books"), own.verify(verifier).reward) == ([], 0)
        assert not own.changes()
    with pytest.raises(WorldError, match="setup SQL fails: no such table: shelves"):
        Episode(warm_runner, world, task={"setup": "DELETE FROM shelves"})


def test_a_partial_reward_is_not_called_complete():
    results = [RolloutResult(reward_result=RewardResult(reward=each)) for each in (0, 0.5, 1)]
    assert [each.label for each in results] == ["not complete", "reward 0.5", "complete"]


def test_a_verifier_may_read_the_conversation(warm_runner):
    code = "def verify_task_completion(trace): return {'reward': 1, 'trace': trace}"
    with Episode(warm_runner, library()) as episode:
        episode.call("list_books")
        verdict = episode.verify(Verifier(name="v", code=code, task="Look."), "Two.")
    said = [(message["role"], message["content"]) for message in verdict.result["trace"]]
    assert [said[0], said[2][0], said[3]] == [("user", "Look."), "tool", ("assistant", "Two.")]


@pytest.mark.parametrize("now", [NOW, None])
def test_same_changes_passes_over_made_up_values_and_nothing_else(warm_runner, now):
    def reward(*calls, verifier=judge(SAME)):  # noqa: B008
        with Episode(warm_runner, shop(now=now)) as episode:
            for name, arguments in [("orders", {}), ("orders", {}), *calls]:
                episode.call(name, arguments)
            return episode.verify(verifier).reward

    cancel, refund = CANCEL
    slow = ("refund", refund[1] | {"days": 9})
    assert [reward(cancel, refund), reward(refund, cancel)] == [1, 1]
    assert [reward(cancel), reward(cancel, slow), reward(cancel, refund, refund)] == [0, 0, 0]
    lenient = judge(SAME.replace("db_path)\n", "db_path, ignore=['refunds.due'])\n"))
    assert reward(cancel, slow, verifier=lenient) == 1


@pytest.mark.parametrize(
    ("due", "now"),
    [
        ("datetime('now', ?)", NOW),
        ("datetime('now', ?)", None),
        ("CAST(strftime('%s', 'now', ?) AS INTEGER)", NOW),
        ("strftime('%s', 'now', ?) * 1000", NOW),
        ("julianday('now', ?)", NOW),
        ("strftime('Due on %d/%m/%Y at %H:%M.', 'now', ?)", "2026-02-18T20:50:00"),
    ],
)
def test_same_changes_refuses_a_time_that_is_an_hour_off(warm_runner, due, now):
    code = CODE.replace("datetime('now', ?)", due).replace("} days", "} hours")

    def reward(hours, waited=0):
        with Episode(warm_runner, shop(code, now=now)) as episode:
            for _ in range(waited):
                episode.pass_time()
            episode.call("cancel", order_id=1)
            episode.call("refund", order_id=1, amount=5, days=hours)
            return episode.verify(judge(SAME)).reward

    assert [reward(3), reward(3, waited=900), reward(4), reward(2)] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "form",
    [
        "%a, %d %b %Y %H:%M:%S GMT",
        "%m/%d/%y %I:%M %p",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        '{"due": "%Y-%m-%dT%H:%M:%S.%f+00:00", "paid": false}',
    ],
)
@pytest.mark.parametrize("start", ["2026-02-18T12:58:10", "2026-02-18T23:58:10"])
def test_a_time_in_any_form_may_be_only_a_little_off(form, start):
    def at(seconds):
        return (datetime.fromisoformat(start) + timedelta(seconds=seconds)).strftime(form)

    column = made_up.variation(Counter([at(0)]), Counter([at(67)]))
    later = (0, 170, 3600, 12 * 3600, 24 * 3600)
    found = [made_up.is_alike(at(seconds), at(0), None, column, 180) for seconds in later]
    assert found == [True, True, False, False, False]


def test_a_text_that_holds_a_made_up_id_must_be_equal_around_it():
    text = '{{"code": "{}", "amount": {}}}'.format
    column = made_up.variation(Counter([text("X81Q", 5)]), Counter([text("b_7-Z", 5)]))
    found = [made_up.is_alike(text("77aa", n), text("X81Q", 5), None, column, 0) for n in (5, 50)]
    assert found == [True, False]


def test_an_episode_becomes_a_solution_with_the_ids_of_its_replay(warm_runner):
    with Episode(warm_runner, shop()) as episode:
        episode.try_call("cancel", {"order_id": 99})
        code = episode.call("refund", order_id=1, amount=5)["code"]
        episode.call("approve", code=code)
    solved = solved_by(judge(SAME, solution=None), episode, f"It is {code}.")
    (first, _), (second, given) = solved.solution
    assert (first, second, solved.answer) == ("refund", "approve", f"It is {given['code']}.")
    assert given["code"] != code
    assert episode.verify(solved).complete


def test_a_new_draft_keeps_the_saved_solution_of_the_same_task(project, runner):
    project.worlds.save(shop())
    saved = project.verifiers.save(judge(SAME))
    for task, solution in ((saved.task, CANCEL), ("Another.", None)):
        draft = draft_verifier(runner, saved.key, f"{SAME}\n# Edited", world="shop", task=task)
        assert draft.artifact.solution == solution


def test_an_export_builds_each_task_in_and_says_what_it_cannot_hold(warm_runner, project, tmp_path):
    project.worlds.save(library(now=NOW))
    project.verifiers.save(by_title())
    project.verifiers.save(judge(SAME).changed(world="library"))
    done = export_folder(project, tmp_path / "out")
    assert done.problems == [
        "by_title#2: the format has no set-up SQL for one task.",
        "cancels: the format has no solution_db_path to give a verifier.",
    ]
    assert "the pinned clock, solutions, partial rewards" in done.notes[0]
    tasks = list(AwmFolder(tmp_path / "out").tasks())
    with Episode(warm_runner, tasks[0].world) as episode:
        episode.call("add_book", title="Dune")
        results = [episode.verify(task.verifier).result for task in tasks]
    assert results == [{"result": "complete"}, {"result": "others"}]


def test_an_import_sets_the_clock_and_builds_the_same_seed_twice(project, tmp_path):
    folder = write_folder(tmp_path / "awm")
    (folder / "databases" / "town_library.db").unlink()
    ddl = (
        "CREATE TABLE loans (created_at DEFAULT CURRENT_TIMESTAMP, due_at, luck DEFAULT (random()))"
    )
    inserts = [
        "INSERT INTO loans (created_at, due_at) VALUES ('2025-05-04 09:30:00', '2030-01-01')",
        "INSERT INTO loans (due_at) VALUES (date('now', '+7 days'))",
    ]
    tables = {"tables": [{"ddl": ddl, "insert_statements": inserts}]}
    for name, key in (("gen_db.jsonl", "db_schema"), ("gen_sample.jsonl", "sample_data")):
        write_lines(folder / name, json.dumps({"scenario": "town_library", key: tables}))
    import_folder(project, folder)
    world = project.worlds["town_library"]
    assert world.now == "2025-05-04T10:00:00"
    assert b"2025-05-11" in world.seed
    assert "already in the project" in import_folder(project, folder).notes[0]


def test_a_report_shows_changed_rows_flags_damage_and_gives_solutions(warm_runner, project):
    project.worlds.save(shop())
    lax = """rows("SELECT 1 FROM orders WHERE id = 1 AND status = 'cancelled'")"""
    asked = [{"id": name, "task": f"Cancel order 1, {name}."} for name in ("tidy", "wild", "idle")]
    project.verifiers.save(judge(lax, tasks=asked))
    project.verifiers.save(judge(SAME, "waits", solution=[]))
    scripts = {"tidy": CANCEL[:1], "wild": [*CANCEL, ("cancel", {"order_id": 2})]}
    runner = Runner(project, trust=True, sandbox=warm_runner.sandbox)

    def run():
        return rollout(runner, lambda task: ScriptedModel([*scripts.get(task.id, ()), "Done."]))

    report = run()
    rewards = {row.input["task"]: row.scores["reward"] for row in report.rows}
    assert rewards == {"cancels#tidy": 1, "cancels#wild": 1, "cancels#idle": 0, "waits": 1}
    assert "orders: 2 changed" in str(report.row(1))
    kept = report.keep_solutions()
    assert (kept.kept, list(kept.skipped)) == (
        ["shop/cancels#tidy", "shop/cancels#wild"],
        ["shop/cancels#idle"],
    )
    saved = project.verifiers["cancels"]
    assert saved.find_task("tidy")["solution"] == CANCEL[:1]
    project.verifiers.save(saved.clone(tasks=[each | {"solution": CANCEL[:1]} for each in asked]))
    report = run()
    assert report.outcomes.beyond_solution == [1]
    beyond = report.row(1).input["beyond_solution"]
    assert beyond == {"orders": {"changed": 1}, "refunds": {"added": 1}}
    assert "changed more than the task's solution does: row 1." in str(report)


ROWS = st.lists(st.tuples(st.sampled_from([None, "a", "A", 1]), st.integers(0, 2)), max_size=5)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(ROWS, ROWS)
def test_the_rows_apart_are_the_difference_of_two_multisets(ours, theirs):
    def database(rows):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE TABLE t (a COLLATE NOCASE, b)")
            connection.executemany("INSERT INTO t VALUES (?, ?)", rows)
            connection.commit()
            return connection.serialize()

    with closing(tables.opened(main=database(ours), other=database(theirs))) as both:
        found = tables.rows_apart(both, "t", "main", "other")
    counted = [Counter(tuple(row.values()) for row in rows) for rows in found]
    assert counted == [Counter(ours) - Counter(theirs), Counter(theirs) - Counter(ours)]
