import pytest

from kiln_core import Verifier, World
from kiln_core.worlds import Episode, WorldError, seed_from_sql

SEED = seed_from_sql("CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('seed');")
DICE = World(
    name="dice",
    seed=SEED,
    code="""
import random, sqlite3, time, uuid
from datetime import datetime
import numpy as np
from fastapi import FastAPI

app = FastAPI()
own, theirs, numbers = random.Random(1), np.random.default_rng(2), []

@app.post("/notes", operation_id="note")
def note(text: str):
    with sqlite3.connect("dice.db") as db:
        db.execute("INSERT INTO notes VALUES (?)", [text])
        time.sleep(0.001)
        return [
            *(random.random(), own.random(), theirs.random(), np.random.rand(), uuid.uuid4()),
            *(datetime.now(), *db.execute("SELECT random(), count(*) FROM notes").fetchone()),
        ]

@app.post("/numbers", operation_id="remember")
def remember():
    numbers.append(uuid.uuid4().hex)
    return numbers
""",
)
PINS = {"now": "2026-02-18T12:00:00", "random_seed": 7}
ADDED = Verifier(
    name="added",
    task="Add notes.",
    code="""
def verify_task_completion(initial_db_path, final_db_path):
    count = lambda path: len(sqlite3.connect(path).execute("SELECT * FROM notes").fetchall())
    return {"result": "others", "counts": [count(initial_db_path), count(final_db_path)]}
""",
)


def notes(episode):
    return [row["text"] for row in episode.query("SELECT * FROM notes")]


def test_a_fork_goes_on_as_its_episode_would(warm_runner):
    with Episode(warm_runner, DICE, **PINS) as episode:
        first = episode.call("note", text="a")
        with episode.fork() as branch:
            assert branch.steps == episode.steps
            assert branch.call("note", text="b") == episode.call("note", text="b") != first
            with branch.fork() as twig:
                assert twig.call("note", text="c") == episode.call("note", text="c")
                assert (len(branch.steps), notes(branch)) == (2, ["seed", "a", "b"])


def test_a_fork_outlives_its_episode_and_is_judged_from_the_tasks_start(warm_runner):
    task = {"id": "t", "task": "Add.", "setup": "INSERT INTO notes VALUES (random());"}
    with Episode(warm_runner, DICE, task=task) as episode:
        episode.call("note", text="a")
        branch = episode.fork()
    with branch:
        branch.call("note", text="b")
        assert branch.clock is None and branch.changes().counts == {"notes": {"added": 2}}
        assert branch.verify(ADDED, task=task).result["counts"] == [2, 4]
    with pytest.raises(WorldError, match="has ended"):
        episode.fork()


def test_python_variables_come_along_or_the_fork_is_refused(warm_runner):
    with Episode(warm_runner, DICE, **PINS) as episode:
        episode.call("remember")
        episode.call("note", text="a")
        with episode.fork() as branch:
            assert branch.call("remember") == episode.call("remember")
            assert notes(branch) == ["seed", "a"] and len(branch.steps) == 3
    with Episode(warm_runner, DICE) as episode:
        episode.call("remember")
        with pytest.raises(WorldError, match="now= and random_seed="):
            episode.fork()


def test_a_connection_that_the_world_keeps_open_sees_the_forks_rows(warm_runner):
    code = DICE.code.replace('with sqlite3.connect("dice.db") as db', "with db")
    world = World(name="kept", seed=SEED, code=code + 'db = sqlite3.connect("dice.db")\n')
    with Episode(warm_runner, world, **PINS) as episode:
        episode.call("note", text="a")
        with episode.fork() as branch:
            assert branch.call("note", text="b") == episode.call("note", text="b")
            assert notes(branch) == ["seed", "a", "b"]
