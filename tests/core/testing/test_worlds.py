import sqlite3
from textwrap import dedent

import pytest

from kiln_core import KilnError, Verifier, World, testing
from kiln_core.worlds import Episode
from tests.core.testing.helpers import plain_pytest, saved

WORLD = """\
import datetime, sqlite3
from fastapi import FastAPI
app = FastAPI()

@app.post("/feed", operation_id="feed")
def feed(goat: str) -> dict:
    with sqlite3.connect("initial.db") as db:
        db.execute("insert into fed values (?)", [goat])
        (count,) = db.execute("select count(*) from fed").fetchone()
    return {"count": count, "at": datetime.datetime.now().isoformat()}
"""
VERIFIER = """\
import sqlite3
def verify_task_completion(initial_db_path, final_db_path, final_answer=None):
    rows = sqlite3.connect(final_db_path).execute("select 1 from fed where goat = 'Bo'").fetchall()
    return {"result": "complete" if rows else "others"}
"""


@pytest.fixture
def farm(project):
    seed = sqlite3.connect(":memory:")
    seed.executescript("create table fed (goat); insert into fed values ('Al')")
    world = saved(project, World(name="farm", code=WORLD, seed=seed.serialize()))
    seed.close()
    return world, saved(project, Verifier(name="bo_fed", code=VERIFIER, world="farm"))


def test_an_episode_becomes_a_test_that_runs_anywhere(project, runner, farm):
    world, verifier = farm
    with Episode(runner, world) as episode:
        episode.verify(verifier)
        episode.try_call("feed", {})
        episode.call("feed", goat="Bo")
        episode.verify(verifier, "Done.")
        test = testing.from_episode(episode)
    assert test.count("kiln_episode.verify(") == 2
    testing.append_test(runner, world, test)
    run = testing.run_saved(runner, world)
    assert run.ok, f"{test}\n{run}"
    changed = world.clone(code=WORLD.replace("[goat]", "[goat.lower()]"))
    assert testing.run_source(runner, changed, test).summary == "1 failed"

    own = """
        def test_it(kiln_episode):
            assert kiln_episode.verify() == 0
            kiln_episode.call("feed", goat="Bo")
            assert kiln_episode.query("select * from fed where goat > ?", "B") == [{"goat": "Bo"}]
            assert list(kiln_episode.changes()) == ["fed"]
            assert kiln_episode.verify() == 1
        """
    testing.save_tests(runner, verifier, dedent(own))
    assert "2 passed" in plain_pytest(project.folder)


CHANCE = """\
import random, time
from fastapi import FastAPI, HTTPException
app, tickets = FastAPI(), set()

@app.post("/open", operation_id="open")
def open_ticket() -> dict:
    tickets.add(number := random.randrange(10**9))
    return {"ticket": {"number": number, "state": "open"}, "at": int(time.time())}

@app.post("/close", operation_id="close")
def close(number: int) -> dict:
    if number not in tickets:
        raise HTTPException(404)
    return {"closed": number, "queue": [0] * random.randrange(1000), "state": "closed"}
"""


def test_a_recorded_episode_asserts_only_what_repeats(project, runner):
    world = saved(project, World(name="desk", code=CHANCE))
    with Episode(runner, world) as episode:
        episode.call("close", number=episode.call("open")["ticket"]["number"])
        test = testing.from_episode(episode)
    assert 'number=reply_1["ticket"]["number"]' in test
    assert '{"ticket": {"number": ANY, "state": "open"}, "at": ANY}' in test
    assert "# ANY stands for" in test
    assert testing.run_source(runner, world, test).ok
    changed = world.clone(code=CHANCE.replace('"state": "closed"', '"state": "shut"'))
    assert testing.run_source(runner, changed, test).summary == "1 failed"


def test_an_episode_that_cannot_be_repeated_is_not_kept(runner):
    code = CHANCE.replace('"at": int(time.time())', '"said": f"Opened {number}"')
    with Episode(
        runner, World(name="desk", code=code.replace('"number": number, ', ""))
    ) as episode:
        episode.call("close", number=int(episode.call("open")["said"].split()[1]))
        with pytest.raises(KilnError, match="Call 2, close, failed each time"):
            testing.from_episode(episode)


def test_an_imported_world_works_on_a_copy_of_its_seed(runner, farm, monkeypatch):
    world, _ = farm
    monkeypatch.chdir(world.folder)
    seed = world.seed
    test = "import world\ndef test_it(): assert world.feed('Bo')['count'] == 2"
    for run_tests in (testing.run_inline, testing.run_source):
        assert run_tests(runner, world, test).coverage == "Every line was reached."
    assert world.seed == seed
