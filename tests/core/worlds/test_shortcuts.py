"""What is done only for speed changes nothing else."""

import asyncio
import json
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastapi
import pytest
from hypothesis import example, given
from strands import tool
from strands.hooks import AfterToolCallEvent

from kiln_core.guest.worlds.forking import FORKS_BEFORE_COMPILING
from kiln_core.guest.worlds.requests import indented
from kiln_core.worlds import AgentWorldModelEnv, Episode, ScriptedModel, WorldTask, seed_from_sql
from kiln_core.worlds.programs import verifier_program
from kiln_core.worlds.verdict import Evidence, verify
from kiln_sandbox import Program
from tests.core.worlds.samples import LIBRARY, SEED, library, verifier
from tests.sandbox.test_calls import JSON

SERVE = """
import asyncio, sys, fastapi.routing
from kiln_core.guest.worlds import server, warm_up
world = server.WorldServer(sys.argv[1], "<world>", 1, b"", False, None, False)
call = {"name": "add_book", "arguments": {"title": "Dune"}, "_meta": {"clock": None}}
reply = asyncio.run(world.handle({"id": 1, "method": "tools/call", "params": call}))
is_ours = getattr(fastapi.routing, "_extract_endpoint_context", None) is warm_up._place_of
print(reply["result"]["_meta"]["status"], is_ours)
"""
RELEASES = {
    "as installed": {},
    "without the names": {"get_flat_models_from_fields": "flat", "_extract_endpoint_context": "at"},
    "with another signature": {
        "_extract_endpoint_context(func: Any": "_extract_endpoint_context(func: Any, more",
        "_extract_endpoint_context(dependant.call": "_extract_endpoint_context(dependant.call, 1",
    },
    "that needs the models": {
        "    flat_models = get_flat_models_from_fields(all_fields, known_models=set())\n": (
            "    flat_models = get_flat_models_from_fields(all_fields, known_models=set())\n"
            "    routes = routes if flat_models else []\n"
        )
    },
}


@pytest.mark.parametrize("release", RELEASES)
def test_another_fastapi_release_only_loses_the_shortcuts(tmp_path, release):
    copy = shutil.copytree(Path(fastapi.__file__).parent, tmp_path / "fastapi")
    for old, new in RELEASES[release].items():
        if not (files := [f for f in copy.rglob("*.py") if old in f.read_text("utf-8")]):
            pytest.skip("The installed FastAPI has changed there.")
        for file in files:
            file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")
    printed = subprocess.check_output([sys.executable, "-c", SERVE, LIBRARY], cwd=tmp_path)
    assert printed.decode().split() == ["200", str(release == "as installed")]


def test_a_much_used_world_compiles_ahead_and_gives_the_same_results(warm_runner):
    code = f"""{LIBRARY}
from sqlalchemy import event
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import Insert
seen = []
event.listen(engine, "before_cursor_execute", lambda *_: seen.append("SQL"))
@compiles(Insert)
def noted(insert, compiler, **options):
    seen.append("compiled")
    return compiler.visit_insert(insert, **options)
app.get("/seen", operation_id="seen")(lambda: seen)
"""
    seen = []
    for _ in range(FORKS_BEFORE_COMPILING + 2):
        with Episode(warm_runner, library(code)) as episode:
            seen.append(episode.call("seen"))
            assert episode.call("add_book", title="Dune") == {"id": 3}
    assert (seen[0], seen[-1]) == ([], ["compiled"])


def test_a_verifier_gets_the_exact_bytes_of_a_database_that_grew_or_shrank(warm_runner):
    small = seed_from_sql(SEED)
    large = seed_from_sql(f"{SEED} INSERT INTO books VALUES (3, hex(zeroblob(9000)), NULL);")
    reader = verifier(
        "return [open(p, 'rb').read().hex() for p in (initial_db_path, final_db_path)]"
    )
    for pair in ((small, large), (large, small), (b"", small), (small, small)):
        evidence = Evidence(*pair, answer="", task={})
        assert verify(warm_runner, reader, evidence).result == [data.hex() for data in pair]


def test_a_subclass_can_call_the_world_as_it_cleans_up_and_add_tools_as_it_goes(warm_runner):
    offered, last_words = [], []

    @tool
    def extra() -> str:
        """A tool of the trainer's own."""

    class Meddler(ScriptedModel):
        def stream(self, messages, specs, *args, **kwargs):
            offered.append([spec["description"] for spec in specs])
            specs[0]["description"] = "Changed."
            return super().stream(messages)

    class Env(AgentWorldModelEnv):
        def get_hooks(self):
            def add(event: AfterToolCallEvent):
                if len(offered) == 2:
                    event.agent.tool_registry.register_tool(extra)

            return [add]

        async def cleanup(self):
            last_words.append(self.episode.call("list_books"))
            await super().cleanup()

    model = Meddler([("add_book", {"title": "Dune"}), ("list_books", {}), "Done."])
    env = Env(model_factory=lambda: model, runner=warm_runner)
    asyncio.run(env.rollout(WorldTask(world=library(), verifier=verifier())))
    assert offered[0] == offered[1] == offered[2][:-1] and "trainer's own" in offered[2][-1]
    assert last_words == [["Emma", "Kim", "Dune"]]


def test_the_sample_world_works():
    code = "from kiln_core.guest.worlds import warm_up; print(*dict(warm_up._serve_sample(2)[1]))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == b"200 None 404".split()


def test_a_worlds_template_leaves_out_the_slow_grammar(warm_runner):
    code = f"""{LIBRARY}
import sys
app.get("/modules", operation_id="modules")(lambda: list(sys.modules))
"""
    with Episode(warm_runner, library(code)) as episode:
        modules = episode.call("modules")
    assert "jsonschema" in modules
    assert "rfc3987_syntax.syntax_helpers" not in modules


def test_compiling_on_many_threads_leaves_the_users_warnings_on():
    def prepare(number):
        Program("x = 1\n" * 200)
        verifier_program(verifier(f"return {number}"), is_pinned=False)

    before, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(prepare, range(200)))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before


@given(JSON)
@example([float("inf")])
@example({"": [1e-7, 1e16, -0.0, 10**30, "\u2028\0", {}, [[]]]})
def test_a_result_is_indented_exactly_as_json_does_it(value):
    compact = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    try:
        expected = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    except ValueError:  # NaN and the infinities are not JSON, so such a reply stays as written.
        expected = compact
    assert indented(compact) == expected
