"""Each option of a world, a verifier or a task works or is refused, and tasks are told apart."""

import pytest

from kiln_core import KilnError, World
from kiln_core.rollouts import rollout
from kiln_core.worlds import Episode, ScriptedModel, WorldTask, seed_from_sql
from kiln_core.worlds.tasks import task_names
from tests.core.worlds.samples import LIBRARY, SEED, library, verifier


def task(**fields):
    return WorldTask(**{"world": library(), "verifier": verifier()} | fields)


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [
        (task, "seed", 1),
        (task, "mesage", "Add Kim."),
        (library, "uses", ["llm"]),
        (library, "tool_allowlist", ["kiln_tool::add_numbers"]),
        (library, "system", "Be brief."),
    ],
)
def test_an_option_that_would_do_nothing_is_refused_by_name(make, field, value):
    with pytest.raises(KilnError, match=field):
        make(**{field: value})


def test_a_world_saved_with_an_allowlist_still_opens(project):
    path = project.worlds.save(library()).path
    listed = '"tool_allowlist": ["kiln_tool::add_numbers"]'
    path.write_text(path.read_text().replace('"tool_allowlist": []', listed))
    assert project.worlds["library"].tool_allowlist == ["kiln_tool::add_numbers"]


def test_a_verifier_can_call_the_tools_that_it_names(warm_runner):
    adds = verifier("from kiln import tools; return tools.add(a=1, b=2)", uses=["add"])
    with Episode(warm_runner, library()) as episode:
        assert episode.verify(adds).result == "3"


def test_a_world_and_a_verifier_that_ask_for_reuse_get_it(warm_runner):
    world, pid = library(name="kept", reuse=True), verifier("import os; return os.getpid()")
    seen = set()
    for _ in range(2):
        with Episode(warm_runner, world) as episode:
            seen.add(episode.connection.process.pid)
            seen.add(episode.verify(pid.changed(reuse=True)).result)
    assert len(seen) == 2


def test_tasks_that_share_a_verifier_are_reported_and_compared_apart(warm_runner):
    def model(task):
        return ScriptedModel([("add_book", {"title": task.message}), "Done."])

    tasks = [task(message="Dune"), task(message="Ulysses")]
    report, again = (rollout(warm_runner, model, t, progress=False) for t in (tasks, tasks[::-1]))
    assert len(report.by_task()) == 2
    rewards = [{r.input["task"]: r.scores["reward"] for r in each.rows} for each in (report, again)]
    assert rewards[0] == rewards[1] and list(rewards[0].values()) == [1, 0]


def test_only_the_same_task_gets_the_same_name():
    other = World(name="library", code=LIBRARY, seed=seed_from_sql(f"{SEED} DELETE FROM books;"))
    assert task_names([task(message="Alone.", id="a")]) == ["has_dune"]
    assert task_names([task(), task(), task(id="b"), task(world=other)]) == [
        "has_dune",
        "has_dune",
        "has_dune#b",
        "has_dune#2",
    ]
