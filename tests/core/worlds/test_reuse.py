"""With `reuse`, a process serves episode after episode, and each starts from the seed."""

import pytest

from kiln_core import Runner
from kiln_core.rollouts import rollout
from kiln_core.worlds import Episode, WorldTask
from tests.core.rollouts.samples import capable
from tests.core.worlds.samples import BARE, LIBRARY, library, verifier

ADD = """
@app.post("/books", operation_id="add")
async def add():
    db = {connect}
    {first}
    db.execute("INSERT INTO books (title) VALUES ('Dune')")
    db.commit()
    return db.execute("SELECT count(*) FROM books").fetchone()[0]
"""
CONNECT = "sqlite3.connect('any.db')"
LOOP = "asyncio.get_running_loop()"
WORLDS = {
    "tidy": ("", CONNECT, "", True),
    "with a write-ahead log": ("", CONNECT, "db.execute('PRAGMA journal_mode = WAL')", True),
    "that leaves a file": ("", CONNECT, "open('receipt', 'x').close()", False),
    "that connects at the top": (f"held = {CONNECT}", "held", "", False),
    "that keeps a connection": ("", f"globals().setdefault('held', {CONNECT})", "", False),
    "that leaves a task": (
        "import asyncio",
        CONNECT,
        "asyncio.create_task(asyncio.sleep(9))",
        False,
    ),
    "that sets a timer": ("import asyncio", CONNECT, f"{LOOP}.call_later(9, print)", False),
    "that leaves a thread": (
        "import threading",
        CONNECT,
        "threading.Timer(9, print).start()",
        False,
    ),
    "that starts a program": ("", CONNECT, "os.system('sleep 9 &')", False),
}


@pytest.fixture(scope="module", params=[None, False], ids=["default", "portable"])
def runner(request):
    with Runner(confined=request.param) as runner:
        yield runner


@pytest.mark.parametrize("kind", WORLDS)
def test_each_episode_starts_from_the_seed(runner, kind):
    top, connect, first, is_reused = WORLDS[kind]
    world, pids = library(BARE + top + ADD.format(connect=connect, first=first)), set()
    for _ in range(2):
        with Episode(runner, world, reuse=True) as episode:
            pids.add(episode.connection.process.pid)
            assert episode.call("add") == 3
        assert episode.changes().counts == {"books": {"added": 1}}
    assert len(pids) == (1 if is_reused else 2)


def test_a_closed_episode_has_no_hold_on_its_successor(warm_runner):
    world = library(name="shared")
    with Episode(warm_runner, world, reuse=True) as first:
        first.call("discard", book_id=1)
    with Episode(warm_runner, world, reuse=True) as second:
        assert second.connection.process is first.connection.process
        assert "been closed" in first.try_call("discard", {"book_id": 2}).output
        first.close()
        with Episode(warm_runner, world, reuse=True) as beside:
            beside.call("add_book", title="Dune")
        assert second.call("list_books") == ["Emma", "Kim"]
    with Episode(warm_runner, world) as fresh:
        assert fresh.connection.process not in (first.connection.process, beside.connection.process)


def test_a_crashed_process_is_not_used_again(warm_runner):
    world = library(name="crashing")
    with Episode(warm_runner, world, reuse=True) as episode:
        assert episode.try_call("trouble", {"how": "exit"}).failure.kind == "crash"
    with Episode(warm_runner, world, reuse=True) as episode:
        assert episode.call("list_books") == ["Emma", "Kim"]


def test_what_a_verifier_left_open_does_not_reach_the_next_verdict(warm_runner):
    careless = verifier(
        "db = sqlite3.connect(final_db_path); sqlite3.held = [db, getattr(sqlite3, 'held', 0)]\n"
        "    db.execute('PRAGMA journal_mode = WAL')\n"
        "    rows = db.execute('DELETE FROM books').rowcount; db.commit()\n"
        "    raise ValueError(rows)"
    )
    with Episode(warm_runner, library(), reuse=True) as episode:
        assert [episode.verify(careless).failure.message for _ in range(2)] == ["2", "2"]


def test_rollouts_earn_the_same_rewards_and_only_reuse_shares_variables(warm_runner):
    counting = "seen = []\napp.router.on_startup.append(lambda: seen.append(1))\n"
    code = LIBRARY.replace('"No such book"', 'f"episode {len(seen)}"')
    tasks = [WorldTask(world=library(code + counting), verifier=verifier())]
    for reuse, numbers in ((False, "111"), (True, "123")):
        report = rollout(warm_runner, capable, tasks, k=3, workers=1, reuse=reuse, progress=False)
        assert [row.scores["reward"] for row in report.rows] == [1, 1, 1]
        for row, number in zip(report.rows, numbers, strict=True):
            assert f"episode {number}" in row.input["trace"][3]["content"]
