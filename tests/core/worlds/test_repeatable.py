"""With `now` and `random_seed`, the same calls give the same replies and rows."""

import sqlite3
import time

import pytest

from kiln_core import Runner, Verifier, World
from kiln_core.guest.worlds import sql_functions
from kiln_core.store import InvalidArtifact
from kiln_core.worlds import Episode, WorldError, seed_from_sql
from tests.core.worlds.samples import BARE

NOW = "2026-02-18T12:00:00"
SEED = seed_from_sql("""
CREATE TABLE log (id INTEGER PRIMARY KEY, at TEXT DEFAULT CURRENT_TIMESTAMP,
    due TEXT DEFAULT (date('now', '+14 days')), luck DEFAULT (hex(randomblob(4))));
CREATE INDEX by_day ON log (date(at));
""")
CODE = f"""{BARE}
import datetime, random, secrets, time, uuid
from os import urandom
LOADED, KEY = datetime.datetime.now(), secrets.token_hex(4)
dice, fixed = random.Random(), random.Random(1)

@app.post("/clocks", operation_id="clocks")
def clocks():
    with sqlite3.connect("x") as db:
        db.execute("INSERT INTO log DEFAULT VALUES")
        sql = db.execute("SELECT datetime(), strftime('%H:%M', 'now', 'localtime')").fetchone()
    return [LOADED, datetime.datetime.now(), datetime.date.today(), time.time(), *sql]

@app.post("/luck", operation_id="luck")
def luck():
    return {{
        "same": [KEY, fixed.random(), list({{*"abcdefghijkl"}})],
        "other": [random.random(), dice.random(), random.Random().random(), str(uuid.uuid4()),
            str(uuid.uuid1()), secrets.token_hex(8), urandom(8).hex(),
            sqlite3.connect("x").execute("SELECT random()").fetchone()[0]],
    }}

@app.post("/wait", operation_id="wait")
def wait(seconds: float):
    until = time.time() + seconds
    while time.time() < until:
        time.sleep(0.01)
"""
NUMPY = f"""{BARE}
import numpy as np
dice = np.random.default_rng()

@app.post("/luck", operation_id="luck")
def luck():
    return [dice.random(), np.random.rand(), np.random.default_rng().random()]
"""
WITNESS = Verifier(
    name="witness",
    code="""\
def verify_task_completion():
    import datetime, random, uuid
    now = sqlite3.connect(":memory:").execute("SELECT CURRENT_TIMESTAMP").fetchone()[0]
    luck = [random.random(), str(uuid.uuid4()), list({*"abcdefghijkl"})]
    return {"reward": 1, "clocks": [str(datetime.datetime.now()), now], "luck": luck}
""",
)


def world(code=CODE, **fields):
    return World(name="casino", code=code, seed=SEED, **fields)


def played(runner, **options):
    with Episode(runner, world(now=NOW), **options) as episode:
        replies = [episode.call(name) for name in ("clocks", "luck", "clocks")]
        return replies, episode.query("SELECT * FROM log"), episode.verify(WITNESS).result


def test_every_clock_is_pinned_and_moves_with_each_call(warm_runner):
    (first, _, third), rows, verdict = played(warm_runner, random_seed=7)
    assert first == [NOW, NOW, "2026-02-18", 1771416000.0, "2026-02-18 12:00:00", "12:00"]
    assert third[:2] == [NOW, "2026-02-18T12:00:02"]
    assert [(row["at"], row["due"]) for row in rows] == [
        ("2026-02-18 12:00:00", "2026-03-04"),
        ("2026-02-18 12:00:02", "2026-03-04"),
    ]
    assert verdict["clocks"] == ["2026-02-18 12:00:03"] * 2


def test_one_seed_repeats_in_any_process_and_another_differs(warm_runner, monkeypatch):
    first = played(warm_runner, random_seed=7)
    assert played(warm_runner, random_seed=7, reuse=True) == first
    other = played(warm_runner, random_seed=8)
    assert other[0][1]["same"] == first[0][1]["same"]
    assert all(a != b for a, b in zip(other[0][1]["other"], first[0][1]["other"], strict=True))
    assert other[1] != first[1]
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("KILN_SANDBOX", "portable")
    with Runner(trust=True) as elsewhere:
        assert played(elsewhere, random_seed=7) == first


def test_numpy_repeats(warm_runner):
    def numbers(seed):
        with Episode(warm_runner, world(NUMPY), random_seed=seed) as episode:
            return episode.call("luck")

    first = numbers(1)
    assert not set(numbers(2)) & set(first)
    assert numbers(1) == first


def test_without_pins_the_clock_and_the_luck_are_real(warm_runner):
    with Episode(warm_runner, world()) as one, Episode(warm_runner, world()) as two:
        assert one.call("clocks")[3] == pytest.approx(time.time(), abs=60)
        assert not set(one.call("luck")["other"]) & set(two.call("luck")["other"])


def test_sleeping_moves_the_clock_and_timeouts_are_real(warm_runner):
    with Episode(warm_runner, world(now=NOW), random_seed=7, timeout=1) as episode:
        episode.call("wait", seconds=0.03)
        assert episode.try_call("wait", {"seconds": 600}).failure.kind == "timeout"


def test_sql_functions_agree_with_sqlites_own():
    ours, theirs = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    sql_functions.use_clock(ours, lambda: 1771416000.25)
    for call in [
        "date({}, 'start of month', '-1 day')",
        "julianday({}) - julianday('2026-01-01')",
        "strftime('%s %f', {})",
        "time({}, '+90 minutes')",
        "date(NULL), date('junk'), date(2460000.5), datetime(86400, 'unixepoch'), date({})",
    ]:
        expected = theirs.execute(f"SELECT {call.format(repr('2026-02-18 12:00:00.250'))}")
        assert ours.execute(f"SELECT {call.format(repr('NOW'))}").fetchall() == expected.fetchall()


def test_bad_pins_are_refused(warm_runner):
    assert world(now="2026-02-18 13:00+01:00").now == NOW
    with pytest.raises(InvalidArtifact, match="now: 'last week' is not a date and time"):
        world(now="last week")
    with pytest.raises(WorldError, match="random_seed is a whole number"):
        Episode(warm_runner, world(), random_seed="7")
