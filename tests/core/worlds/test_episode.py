import gc
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from kiln_core import CodeTool, Runner, World
from kiln_core.base.errors import NotTrusted
from kiln_core.guest.worlds.openapi import operations
from kiln_core.store import Origin
from kiln_core.worlds import Episode, WorldError, WorldFailed, seed_from_sql
from tests.core.worlds.samples import BARE, LIBRARY, SEED, library, verifier

TITLES = """
@app.get("/titles", operation_id="titles")
def titles():
    return [title for (title,) in connect().execute("SELECT title FROM books")]

@app.post("/titles", operation_id="add")
def add(title: str):
    with connect() as db:
        db.execute("INSERT INTO books (title) VALUES (?)", [title])
"""


@pytest.fixture
def start(warm_runner):
    with ExitStack() as episodes:
        yield lambda world=None, **options: episodes.enter_context(
            Episode(warm_runner, world or library(), **options)
        )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_each_endpoint_is_a_tool_whose_arguments_come_from_path_query_and_body(start):
    episode = start()
    tools = {tool.name: tool.parameters_schema for tool in episode.tools}
    assert list(tools) == ["list_books", "add_book", "lend", "discard", "trouble"]
    assert tools["lend"]["required"] == ["book_id", "member"]
    assert episode.try_call("add_book", {"title": "Dune"}).output == '{\n  "id": 3\n}'
    assert episode.call("list_books", ids=[1, 3]) == ["Emma", "Dune"]
    assert episode.call("trouble", how="a b?c#d%20é") == "a b?c#d%20é"
    assert episode.try_call("lend", {"book_id": 1, "member": "a&b=c"}).stdout == "lent 1\n"
    assert episode.query("SELECT lent_to FROM books WHERE id = ?", 1) == [{"lent_to": "a&b=c"}]


def test_errors_are_worded_for_the_agent_and_the_author_gets_the_traceback(start):
    episode = start()
    assert episode.try_call("lend", {"book_id": "1", "member": "x"}).output == (
        "Input validation error: '1' is not of type 'integer'"
    )
    assert episode.try_call("lend", {"book_id": 9, "member": "x"}).output == (
        'Error calling lend. Status code: 404. Response: {"detail":"No such book"}'
    )
    step = episode.try_call("add_book", {"title": "raise"})
    assert step.output.endswith("Status code: 500. Response: Internal Server Error")
    assert 'raise KeyError("no such shelf")' in step.failure.traceback
    assert "site-packages" not in step.failure.traceback
    # The failed call left a write open. It neither holds the lock nor is committed.
    assert episode.call("add_book", title="Dune") == {"id": 3}
    with pytest.raises(WorldFailed, match="no such shelf"):
        episode.call("add_book", title="raise")
    with pytest.raises(WorldError, match="Try add_book"):
        episode.call("add_books")


def test_changes_tie_rows_by_their_key_and_outlive_the_episode(start):
    episode = start()
    assert not episode.changes()
    assert episode.changes()["books"].added == []
    with pytest.raises(WorldError, match=r"no table 'boks'.*books"):
        episode.changes()["boks"]
    episode.call("add_book", title="Dune")
    episode.call("lend", book_id=1, member="Bo")
    episode.call("discard", book_id=2)
    episode.close()
    emma = {"id": 1, "title": "Emma"}
    assert episode.changes().to_dict() == {
        "books": {
            "added": [{"id": 3, "title": "Dune", "lent_to": None}],
            "changed": [{"before": emma | {"lent_to": None}, "after": emma | {"lent_to": "Bo"}}],
            "removed": [{"id": 2, "title": "Kim", "lent_to": "Ada"}],
        }
    }
    assert episode.verify(verifier()).complete
    assert "been closed" in episode.try_call("list_books").output
    with pytest.raises(WorldFailed, match="readonly"):
        episode.query("DELETE FROM books")


@pytest.mark.parametrize(
    "connect",
    [
        "connect = lambda: sqlite3.connect('/etc/library.db')",
        "shared = sqlite3.connect(':memory:')\nconnect = lambda: shared",
        "connect = lambda: sqlite3.connect(os.environ['DATABASE_PATH'])\n"
        "connect().execute('PRAGMA journal_mode = WAL')\n"
        "kept = connect()\nkept.execute('SELECT * FROM books')",
        "import sqlalchemy\n"
        "engine = sqlalchemy.create_engine(\n'postgresql://db.invalid/x', pool_size=3)\n"
        "kept = engine.raw_connection()\nconnect = lambda: kept.driver_connection",
        "open('name', 'w').write('x')\nconnect = lambda: sqlite3.connect(open('name').read())",
    ],
    ids=["hard-coded", "global", "wal", "other database", "own files"],
)
def test_episodes_share_nothing_however_the_world_connects(start, tmp_path, connect):
    (seed := tmp_path / "seed.db").write_bytes(original := seed_from_sql(SEED))
    world = World(name="w", code=f"{BARE}{connect}\n{TITLES}", seed_path=seed)
    first, second = start(world), start(world)
    first.call("add", title="Dune")
    assert first.call("titles") == ["Emma", "Kim", "Dune"]
    assert second.call("titles") == start(world).call("titles") == ["Emma", "Kim"]
    assert first.verify(verifier()).complete and not second.verify(verifier()).complete
    first.close()
    assert not first.connection.path.parent.exists()
    assert list(tmp_path.iterdir()) == [seed] and seed.read_bytes() == original


def test_the_top_level_runs_once_and_start_up_handlers_run_in_each_episode(start, warm_runner):
    code = f"""{BARE}
from contextlib import asynccontextmanager
from fastapi import Request
db = sqlite3.connect("x")
db.execute("CREATE TABLE notes (text)")
db.close()
LOADER = os.getpid()

@asynccontextmanager
async def lifespan(app):
    yield {{"starter": os.getpid()}}

app = FastAPI(lifespan=lifespan)

@app.get("/", operation_id="who")
def who(request: Request):
    return LOADER, request.state.starter
"""
    one, two = (start(World(name="w", code=code)) for _ in range(2))
    assert one.call("who")[1] == one.connection.process.pid != two.call("who")[1]
    assert (one.call("who")[0] == two.call("who")[0]) == warm_runner.confined
    assert one.query("SELECT * FROM notes") == [] and not one.changes()


def test_skipping_fastapis_unused_work_changes_no_tool(start):
    code = f"""{BARE}
import enum
from pydantic import BaseModel, computed_field
Size = enum.Enum("Size", {{"small": "s", "large": "l"}})
class Part(BaseModel):
    "A part."
    size: Size = Size.small
    @computed_field
    def price(self) -> int: ...
class Order(BaseModel):
    parts: dict[str, list[Part]]
    spare: Part | None = None

@app.post("/orders")
def order(order: Order, size: Size | None = None) -> list[Order]: ...
"""
    exec(code, namespace := {})
    (expected,) = operations(namespace["app"].openapi()).values()
    (tool,) = start(World(name="w", code=code)).tools
    assert (tool.description, tool.parameters_schema) == (expected.description, expected.schema)


def test_a_plain_text_endpoint_keeps_its_description_as_written(start):
    code = """
from fastapi import FastAPI, responses
app = FastAPI()
@app.post("/a", operation_id="a", summary="a", response_class=responses.PlainTextResponse)
def a():
    "Say a."
"""
    assert start(World(name="w", code=code)).tools[0].description == "Say a."


def test_recursive_models_and_unions_give_schemas_that_work(start):
    code = f"""{BARE}
from pydantic import BaseModel
class Node(BaseModel):
    name: int | str
    children: list["Node"] = []
    twin: "Node | None" = None

@app.post("/trees", operation_id="plant")
def plant(tree: Node) -> Node:
    return tree
"""
    episode = start(World(name="w", code=code))
    tree = episode.call("plant", name=1, children=[{"name": "b"}], twin={"name": "c"})
    assert (tree["children"][0]["name"], tree["twin"]["name"]) == ("b", "c")
    step = episode.try_call("plant", {"name": "a", "children": [{"name": 1, "children": [{}]}]})
    assert step.output == "Input validation error: 'name' is a required property"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"{BARE}1 / 0", "line 5, in <module>\n    1 / 0"),
        ("x = 1", "needs a top-level `app = FastAPI()`"),
        (f"{BARE}@app.on_event('startup')\ndef up():\n    [][1]", "    [][1]"),
    ],
)
def test_a_world_that_does_not_start_gives_its_own_traceback(start, code, expected):
    with pytest.raises(WorldFailed) as raised:
        start(World(name="w", code=code, origin=Origin(first_line=2)))
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("how", "expected"), [("hang", "time.sleep(600)"), ("exit", "exited with code 3")]
)
def test_a_hang_or_crash_is_told_at_once_and_keeps_the_database(start, how, expected):
    episode = start()
    episode.call("add_book", title="Dune")
    episode.timeout = 2 if how == "hang" else 60
    assert expected in episode.try_call("trouble", {"how": how}).output
    assert not episode.alive and "stopped earlier" in episode.try_call("list_books").output
    assert episode.verify(verifier()).complete


def test_an_await_that_never_ends_is_quoted(start):
    code = f"{BARE}import asyncio\n@app.get('/', operation_id='wait')\nasync def wait():\n"
    episode = start(World(name="w", code=f"{code}    await asyncio.sleep(600)"), timeout=2)
    assert "await asyncio.sleep(600)" in episode.try_call("wait").output


def test_closing_stops_a_running_call_and_a_world_that_ignores_sigterm(start, monkeypatch):
    monkeypatch.setattr("kiln_core.worlds.episode_connection.GRACE_SECONDS", 0.1)
    busy = start()
    stubborn = start(library(f"import signal\nsignal.signal(15, signal.SIG_IGN)\n{LIBRARY}"))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(busy.try_call, "trouble", {"how": "hang"})
        eventually(lambda: len(psutil.Process(busy.connection.process.pid).threads()) > 1)
        for episode in (busy, stubborn):
            pid = episode.connection.process.pid
            episode.close()
            eventually(lambda pid=pid: not psutil.pid_exists(pid))
        assert call.result().failure.kind == "cancelled"


def test_a_dropped_episode_is_closed(warm_runner):
    folder = Episode(warm_runner, library()).connection.path.parent
    gc.collect()
    eventually(lambda: not folder.exists())


def test_a_world_is_confined_and_cannot_point_us_at_another_file(start, warm_runner, tmp_path):
    if not warm_runner.confined:
        pytest.skip("needs confinement")
    (private := tmp_path / "private.db").write_bytes(seed_from_sql(SEED))
    code = f"""{BARE}
kept = sqlite3.connect("x")

@app.post("/peek", operation_id="peek")
def peek():
    return open({str(private)!r}, "rb").read().hex()

@app.post("/link", operation_id="link")
def link():
    os.remove("world.db")
    os.symlink({str(private)!r}, "world.db")
"""
    episode = start(World(name="w", code=code))
    assert episode.try_call("peek").failure.type == "PermissionError"
    assert psutil.Process(episode.connection.process.pid).net_connections("inet") == []
    episode.call("link")
    with pytest.raises(WorldError, match="cannot be read"):
        episode.database()
    assert "cannot be read" in episode.html and "cannot be read" in str(episode)


@pytest.mark.parametrize(
    ("body", "status", "reward"),
    [
        ("return {'result': 'complete', 'odd': [{1}, b'x', float('nan'), json]}", "success", 1),
        ("return {'result': 'others'}", "success", 0),
        ("return 'complete'", "success", 0),
        ("raise KeyError('x')", "error", 0),
        ("import os; os._exit(0)", "error", 0),
        ("while True: pass", "error", 0),
    ],
)
def test_only_a_verifier_that_returns_is_a_success(start, body, status, reward):
    verdict = start().verify(verifier(body, timeout_seconds=2 if "while" in body else 60))
    assert (verdict.status, verdict.reward) == (status, reward)
    assert (body in str(verdict)) == (body.startswith(("raise", "while")))


def test_a_verifier_changes_only_its_own_copies(start):
    episode = start()
    wipe = "[open(p, 'w') for p in (initial_db_path, final_db_path)]; return {'result': 'others'}"
    assert episode.verify(verifier(wipe)).status == "success"
    episode.call("add_book", title="Dune")
    assert episode.verify(verifier(), "Added.").result == {"result": "complete", "said": "Added."}


def test_a_seed_in_wal_mode_is_cloned_whole_and_left_alone(start, tmp_path):
    with closing(sqlite3.connect(tmp_path / "seed.db", isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA journal_mode = WAL; {SEED}")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        episode = start(World(name="w", code=LIBRARY, seed_path=tmp_path / "seed.db"))
        assert episode.call("list_books") == ["Emma", "Kim"]
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_code_tool_is_tried_against_an_episode(start, warm_runner):
    code = """
from kiln import tools
def run():
    tools.add_book(title="Dune")
    try:
        tools.lend(book_id=9, member="Bo")
    except tools.ToolCallError as error:
        return error.message
"""
    tool = CodeTool(
        name="t",
        tool_function_name="t",
        tool_description="Add and lend.",
        parameters_schema={"type": "object", "properties": {}},
        code=code,
        uses=("add_book", "lend"),
    )
    with start().provide() as episode:
        assert "No such book" in warm_runner.call(tool).output
        assert episode.changes().counts == {"books": {"added": 1}}
    assert warm_runner.call(tool).error


def test_200_live_episodes(start):
    world = library()
    episodes = [start(world) for _ in range(200)]
    episodes[0].call("add_book", title="Dune")
    assert [len(each.call("list_books")) for each in episodes[::20]] == [3] + [2] * 9
    assert len({each.connection.process.pid for each in episodes if each.alive}) == 200


def test_without_confinement_a_typed_world_runs_and_one_from_disk_waits_for_trust():
    with Runner(confined=False) as runner:
        with Episode(runner, library()) as episode:
            episode.call("add_book", title="Dune")
            assert episode.verify(verifier()).complete
        with pytest.raises(NotTrusted):
            Episode(runner, library(origin=Origin(from_disk=True)))


def test_a_view_keeps_the_worlds_text_as_text(start):
    episode = start()
    episode.call("add_book", title="<script>x</script>")
    episode.call("lend", book_id=2, member="<b>")
    episode.verify(verifier(), "<img src=x>")
    html = episode._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "<img" not in html
    assert "1 added, 1 changed" in html and "not complete" in html
    assert "changed 2 Ada -> <b>" in " ".join(str(episode).split())
