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


def test_a_recorded_episode_is_pinned_and_asserts_real_values(project, runner):
    world = saved(project, World(name="desk", code=CHANCE))
    with Episode(runner, world) as episode:
        episode.call("close", number=episode.call("open")["ticket"]["number"])
        test = testing.from_episode(episode)
    assert "kiln_episode.start(now=" in test and "random_seed=0)" in test
    assert "ANY" not in test
    assert testing.run_source(runner, world, test).ok
    changed = world.clone(code=CHANCE.replace('"state": "closed"', '"state": "shut"'))
    assert testing.run_source(runner, changed, test).summary == "1 failed"


def test_an_id_inside_a_sentence_is_passed_on_and_a_call_that_fails_again_is_refused(runner):
    def recorded(code):
        with Episode(runner, world := World(name="desk", code=code)) as episode:
            episode.call("close", number=episode.call("open")["said"].split()[1])
            return world, testing.from_episode(episode)

    code = CHANCE.replace('"at": int(time.time())', '"said": f"Opened {number}"')
    code = code.replace('"number": number, ', "").replace("number: int", "number: str")
    code = code.replace("random.randrange(10**9)", "str(random.randrange(10**9))")
    assert testing.run_source(runner, *recorded(code)).ok
    only_in_real_time = code.replace("number not in tickets", "time.time() % 1 == 0")
    with pytest.raises(KilnError, match=r"cannot be played again\. The call close"):
        recorded(only_in_real_time)


def test_an_imported_world_works_on_a_copy_of_its_seed(runner, farm, monkeypatch):
    world, _ = farm
    monkeypatch.chdir(world.folder)
    seed = world.seed
    test = "import world\ndef test_it(): assert world.feed('Bo')['count'] == 2"
    for run_tests in (testing.run_inline, testing.run_source):
        assert run_tests(runner, world, test).coverage == "Every line was reached."
    assert world.seed == seed


def test_an_imported_world_reaches_no_real_file_and_each_test_starts_from_the_seed(
    project, farm, tmp_path
):
    real = tmp_path / "real.db"
    code = WORLD.replace(", sqlite3", "").replace('"initial.db"', repr(str(real)))
    code = code.replace("    with sqlite3", "    import sqlite3\n    with sqlite3")
    world = saved(project, farm[0].clone(code=code))
    tests = """
        import sqlite3, pytest, world

        @pytest.mark.parametrize("goat", ["Bo", "Cy"])
        def test_it(goat, tmp_path):
            assert world.feed(goat)["count"] == 2
            own = sqlite3.connect(tmp_path / "own.db")
            assert own.execute("select * from sqlite_master").fetchall() == []
        """
    (world.folder / "test_world.py").write_text(dedent(tests))
    assert "2 passed" in plain_pytest(project.folder)
    assert not real.exists()
