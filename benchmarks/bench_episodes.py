"""Made-up worlds through each interface. The usual one is as large as a real one: 36 endpoints, 12
tables, a seed of 0.3 MB and 10 verifiers. The other has ten times as much of each. Cells run in a
real kernel that has already started another world, and commands are whole processes. `rollout`
plays 40 episodes of five calls against a loopback server that answers as OpenAI does, at once;
its rate leaves out the command's start.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.bench_notebook import KILN_NB, notebook
from benchmarks.harness import Figure, median_time
from kiln_core import Project, Runner, Verifier, World
from kiln_core.worlds import Episode, seed_from_sql
from tests.core.llm.model_server import ModelServer, completion
from tests.core.mcp.helpers import LineClient

EPISODES = 40
HEAD = """\
from fastapi import FastAPI
from pydantic import BaseModel, Field
from sqlalchemy import Column, Float, Integer, String, create_engine
from sqlalchemy.orm import declarative_base, sessionmaker

Session, Base, app = sessionmaker(create_engine("sqlite://")), declarative_base(), FastAPI()
"""
SHELF = """
class Part{n}(Base):
    __tablename__ = "parts{n}"
    id = Column(Integer, primary_key=True)
    name, bin, price = Column(String), Column(String), Column(Float)

class Details{n}(BaseModel):
    name: str = Field(description="What the catalogue calls it")
    bin: str = Field("A1", description="Where it is kept")
    price: float = Field(1, description="For one")

@app.get("/parts{n}", operation_id="list{n}")
async def list{n}(limit: int = 5) -> list[Details{n}]:
    with Session() as session:
        return [vars(part) for part in session.query(Part{n}).limit(limit)]

@app.get("/parts{n}/{{id}}", operation_id="get{n}")
async def get{n}(id: int) -> Details{n}:
    with Session() as session:
        return vars(session.get(Part{n}, id))

@app.post("/parts{n}", operation_id="add{n}")
async def add{n}(details: Details{n}) -> Details{n}:
    with Session.begin() as session:
        session.add(Part{n}(**details.model_dump()))
    return details
"""
TABLE = """
CREATE TABLE parts{n} (id INTEGER PRIMARY KEY, name TEXT, bin TEXT, price REAL);
WITH RECURSIVE up(i) AS (SELECT 1 UNION SELECT i + 1 FROM up WHERE i < 800)
INSERT INTO parts{n} SELECT i, 'made-up part ' || i, 'B' || i % 9, i FROM up;
"""
VERIFIER = """\
def verify_task_completion(initial_db_path, final_db_path, final_answer):
    found = sqlite3.connect(final_db_path).execute("SELECT 1 FROM parts{n} WHERE name = 'cog'")
    return {{"result": "complete" if found.fetchone() else "others"}}
"""


def measure() -> Iterator[Figure]:
    for times, size in ((1, "usual"), (10, "ten times")):
        with tempfile.TemporaryDirectory() as folder:
            code = HEAD + "".join(SHELF.format(n=n) for n in range(12 * times))
            sql = "".join(TABLE.format(n=n) for n in range(12 * times))
            Path(folder, "seed.sql").write_text(sql)
            project = Project.open(Path(folder, "demo"), create=True)
            project.worlds.save(World(name="depot", code=code, seed=seed_from_sql(sql)))
            for n in range(10 * times):
                fields = {"task": f"Add a cog to {n}", "code": VERIFIER.format(n=n)}
                project.verifiers.save(Verifier(name=f"cog{n}", world="depot", **fields))
            for figure in (*_cells(folder, code), *_python(project), *_commands(project.folder)):
                figure.work += f", {size}"
                yield figure


def _cells(folder: str, code: str) -> Iterator[Figure]:
    edits = count()
    with notebook(folder) as run:
        run("%load_ext kiln_nb")

        def edit() -> None:
            run(f"%%kiln_world depot --seed seed.sql\n{code}# {next(edits)}")

        yield Figure("an edited world's cell", median_time(edit, 3, 1))
        cell = "episode = depot.start()\nepisode.call('add0', name='cog')\nepisode"
        yield Figure("a cell that starts, calls and shows", median_time(partial(run, cell), 5))


def _python(project: Project) -> Iterator[Figure]:
    world, verifier = project.worlds["depot"], project.verifiers["cog0"]
    with Runner(project) as runner:

        def play() -> None:
            with Episode(runner, world) as episode:
                episode.call("add0", name="cog")
                assert episode.verify(verifier)

        yield Figure("start, call and verify from Python", median_time(play, 9, 6))


def _commands(project: Path) -> Iterator[Figure]:
    def command(*words: object) -> bytes:
        return subprocess.check_output([*KILN_NB, *map(str, words)], cwd=project.parent)

    for words in (("check", project), ("export", project, "awm"), ("import", "copy", "awm")):
        seconds = median_time(partial(command, "world", *words), 1, 0)
        yield Figure(f"`kiln-nb world {words[0]}`", seconds)

    started, pipes = time.perf_counter(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = [*KILN_NB, "serve", project, "--world", "depot"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL, **pipes) as process:
        call = partial(LineClient(process).call, "get0", id=1)
        assert not call()[1]
        yield Figure("`serve --world` is ready", time.perf_counter() - started)
        yield Figure("a call through it", median_time(call, 50))

    with ModelServer() as server:
        server.answer = _five_calls
        only = ",".join(f"depot/cog{n}" for n in range(10))
        flags = "--model", "small", "--url", server.url, "-k", EPISODES // 10, "--only", only
        summary = json.loads(command("rollout", project, *flags, "--min", 1, "--json"))
    yield Figure("`kiln-nb rollout`", EPISODES / summary["seconds"], unit="/s")


def _five_calls(request) -> dict:
    messages = request.body["messages"]
    n = messages[1]["content"][0]["text"].split()[-1]
    calls = [("list", {}), ("get", {"id": 1}), ("get", {"id": 2}), ("add", {"name": "cog"})]
    calls.append(("get", {"id": 801}))
    if (turn := len(messages) // 2 - 1) == len(calls):
        return completion("Done.")
    reply = completion(None, "tool_calls")
    function = {"name": calls[turn][0] + n, "arguments": json.dumps(calls[turn][1])}
    call = {"id": f"call_{turn}", "type": "function", "function": function}
    reply["choices"][0]["message"]["tool_calls"] = [call]
    return reply
