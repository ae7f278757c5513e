"""A real Ray cluster of two nodes, each with one CPU, on loopback."""

import json
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from kiln_core import Cancel, CodeScorer, Grants, KilnError, Runner
from kiln_core.cluster import connected
from kiln_core.cluster.private_ray import NO_ACCELERATORS, private
from kiln_core.report import Report
from kiln_core.rollouts import OpenAIEndpoint, rollout
from kiln_core.rollouts.plan import EpisodePlan
from kiln_core.worlds import ScriptedModel, tasks_of
from kiln_core.worlds.seeds import seed_of
from kiln_sandbox.cleanup import has_exited
from tests.core.llm.model_server import JUDGED, ModelServer, calling
from tests.core.mcp.helpers import DESK, eventually, make_tool
from tests.core.rollouts.samples import ALWAYS, BROKEN, NEVER, adds_dune, folder_of
from tests.core.worlds.samples import HAS_DUNE
from tests.core.worlds.shop import CANCEL, SAME, judge, shop

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, **NO_ACCELERATORS}
QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}

THIRDS = """\
from kiln import tools

def score(output):
    print("saw", output)
    return {"thirds": 1 / (int(tools.half(n=int(output))) % 3)}
"""
GATED = """\
import os, time

def score(output, reference_data):
    gate = reference_data["gate"]
    if int(output) >= 100 and os.path.exists(gate):
        open(f"{gate}.{os.getpid()}", "w").close()
        while os.path.exists(gate):
            time.sleep(0.02)
    return {"gated": int(output) % 2}
"""


@pytest.fixture(scope="module")
def cluster():
    with private() as options:
        nodes = Cluster(shutdown_at_exit=True)
        try:
            nodes.add_node(include_dashboard=False, _system_config=QUICK_TO_NOTICE, **NODE)
            nodes.add_node(**NODE)
            nodes.folder = Path(options["_temp_dir"])
            with connected(nodes.address):
                yield nodes
        finally:
            nodes.shutdown()


def processes_of(node):
    own = [psutil.Process(p.process.pid) for each in node.all_processes.values() for p in each]
    return [*own, *(child for process in own for child in process.children(recursive=True))]


def numbers(count, **more):
    return ({"output": str(n), **more} for n in range(count))


def test_it_listens_on_loopback_alone_and_runs_no_dashboard(cluster):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
    assert "dashboard" not in cluster.head_node.all_processes
    addresses = {
        ip_address(connection.laddr.ip.removeprefix("::ffff:"))
        for node in cluster.list_all_nodes()
        for process in processes_of(node)
        for connection in process.net_connections()
    }
    assert addresses and all(address.is_loopback for address in addresses)


def test_rows_equal_local_ones_with_no_shared_disk(cluster, project, runner, tmp_path):
    n = {"n": {"type": "integer"}}
    halving = "from kiln import tools\ndef run(n): return int(float(tools.divide(a=n, b=2)))"
    half = project.tools.save(runner.catalog.pin(make_tool("half", halving, n, uses=("divide",))))
    scorer = CodeScorer(name="thirds", code=THIRDS, tool_allowlist=[half.tool_id])
    project.tools.save_version(half.clone(code=halving + "\n# superseded, which earns a warning"))
    here = runner.score_rows(scorer, [*numbers(90), {"no": "output"}], out=tmp_path / "here.jsonl")
    assert here.failed == 31 and here.tally.warnings

    def rows():
        for number, row in enumerate(numbers(90)):
            if number == 20:  # The first 20 are read before the work is packed.
                shutil.rmtree(project.folder)
            yield row
        yield {"no": "output"}

    runner.score_rows(scorer, rows(), ray=cluster.address, out=tmp_path / "there.jsonl")
    stored = (Report.read(tmp_path / name).rows for name in ("there.jsonl", "here.jsonl"))
    of_ray, of_ours = ([(r.input, r.scores, r.errors, r.printed) for r in rows] for rows in stored)
    assert of_ray == of_ours and len(of_ray) == 91


def test_workers_are_confined_and_have_the_callers_grants(cluster, tmp_path, monkeypatch):
    secret = os.urandom(12).hex()
    monkeypatch.setenv("GRANTED", secret)  # After the nodes started, so it has to travel.
    for name in ("open", "shut"):
        (tmp_path / name).write_text("text")
    code = """\
import os
def score(output):
    print(os.environ["GRANTED"], os.environ.get("RAY_AUTH_TOKEN"))
    return {"reads": float(open(output).read() == "text")}
"""
    rows = [{"output": str(tmp_path / name)} for name in ("open", "shut")]
    with Runner(grants=Grants(read=tmp_path / "open", env="GRANTED")) as runner:
        scorer, out = CodeScorer(name="reads", code=code), tmp_path / "out.jsonl"
        granted, refused = runner.score_rows(scorer, rows, ray=True, out=out).rows
    assert (granted.scores, granted.printed) == ({"reads": 1}, "***GRANTED*** None\n")
    assert ("PermissionError" in (refused.error or "")) == runner.confined
    written = [out, *(path for path in cluster.folder.rglob("*") if path.is_file())]
    assert len(written) > 10
    assert [path for path in written if secret.encode() in path.read_bytes()] == []


def test_models_and_mcp_servers_are_called_from_workers(cluster, project, runner, monkeypatch):
    judge = CodeScorer(name="kind", code=JUDGED, uses=("llm_judge",))
    judge = project.scorers.save(runner.catalog.pin(judge))
    eval_file = judge.path.parents[2] / "eval.kiln"
    document = json.loads(eval_file.read_text())
    document["output_scores"][0]["instruction"] = "No insults."
    eval_file.write_text(json.dumps(document))
    runner.catalog.servers.add("desk", DESK)
    code = "from kiln import tools\ndef score(output): return {'e': +(tools.echo(text='7') == '7')}"
    echoes = CodeScorer(name="e", code=code, uses=("echo",))
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-2718")
        server.answer = lambda _: '{"kind": "pass"}'
        report = runner.score_rows([judge, echoes], numbers(2), ray=True, workers=1)
    assert [row.error or row.scores for row in report.rows] == [{"kind": 1, "e": 1}] * 2
    assert report.usage["total_tokens"] == 20
    assert server.requests[0].headers["authorization"] == "Bearer sk-made-up-2718"
    assert "No insults." in str(server.requests[0].body)


def test_questions_equal_local_ones(cluster, runner, monkeypatch):
    runner.catalog.servers.add("desk", DESK)
    calls = calling(("one", {}), ("echo", {"text": "7"}))
    seven = CodeScorer(name="seven", code="def score(output): return {'seven': +(output == '7')}")
    options = {"tools": [make_tool("one", "def run(): return 1"), "desk.echo"], "scorers": seven}
    with ModelServer() as server:
        monkeypatch.setenv("GROQ_BASE_URL", server.url)
        monkeypatch.setenv("GROQ_API_KEY", "gsk-made-up-1414")
        server.answer = lambda request: calls if request.prompt == "Go." else request.prompt
        here, there = (
            rollout(runner, "groq:m", ["Go."], k=2, workers=1, ray=r, **options)
            for r in (None, True)
        )
    assert list(there.rows) == list(here.rows) and here.scores["seven"].mean == 1


def test_episodes_equal_local_ones(cluster, tmp_path, monkeypatch):
    folder = folder_of(tmp_path / "awm", HAS_DUNE, NEVER, ALWAYS, BROKEN)
    monkeypatch.setenv("DESK_KEY", "desk-key-16180")
    with ModelServer() as server, Runner(trust=True) as runner:
        server.answer = adds_dune
        model = OpenAIEndpoint("small", server.url, "DESK_KEY")
        here, there = (rollout(runner, model, folder, k=2, workers=4, ray=r) for r in (None, True))
        assert list(there.rows) == list(here.rows) and here.reward == 1 / 3
        assert {r.headers["authorization"] for r in server.requests} == {"Bearer desk-key-16180"}

        sent = pickle.dumps(attempt := next(EpisodePlan(runner, folder, ()).attempts(1)))
    seed = seed_of(attempt.task.world)
    shutil.rmtree(folder)
    assert seed_of(pickle.loads(sent).task.world) == seed


def test_pinned_episodes_repeat_on_workers(cluster):
    verifier = judge(SAME, tasks=[{"task": "Cancel order 1.", "solution": CANCEL}])
    model, tasks = ScriptedModel([*CANCEL, "Done."]), tasks_of(shop(), verifier)
    with Runner(trust=True) as runner:
        here, there = (rollout(runner, model, tasks, random_seed=7, ray=r) for r in (None, True))
    assert list(there.rows) == list(here.rows) and here.reward == 1
    assert here.row(0).input["changes"]["refunds"]["added"][0]["due"] == "2026-02-21 12:00:01"


@pytest.mark.parametrize("kind", ["model", "script", "function", "maker"])
def test_a_simulated_user_speaks_on_workers(cluster, monkeypatch, kind):
    monkeypatch.setenv("USER_KEY", "user-key-27182")
    tasks = tasks_of(shop(), judge(SAME, tasks=[{"user": "You have order 1.", "solution": CANCEL}]))
    agent, lines = ScriptedModel(["Which?", *CANCEL, "Done."]), ["Cancel it.", "Order 1."]
    with ModelServer() as server, Runner(trust=True) as runner:
        server.script = [*lines, "###STOP###"]
        user = {
            "model": OpenAIEndpoint("person", server.url, "USER_KEY"),
            "script": lines,
            "function": lambda instruction, messages: [*lines, None][len(messages) // 2],
            "maker": lambda task: ScriptedModel(lines),
        }[kind]
        report = rollout(runner, agent, tasks, user=user, ray=True)
    said = [m["content"] for m in report.row(0).input["trace"] if m["role"] == "user"]
    assert (report.reward, said, report.outcomes.endings) == (1, lines, {"user_stopped": 1})
    keys = [request.headers["authorization"] for request in server.requests]
    assert keys == (["Bearer user-key-27182"] * 3 if kind == "model" else [])


def test_what_cannot_travel_is_named(cluster):
    scorer = CodeScorer(name="one", code="def score(output): return {'one': 1}")
    with Runner() as runner:
        with pytest.raises(KilnError, match=r"Row 0.* cannot be sent to Ray"):
            runner.score_rows(scorer, [{"output": "", "open": (n for n in [])}], ray=True)
        with pytest.raises(KilnError, match="has joined the cluster"):
            runner.score_rows(scorer, numbers(1), ray="127.0.0.1:1")


def kill_workers(cluster, cancel):
    for node in cluster.list_all_nodes():
        for process in processes_of(node):
            if not has_exited(process.pid) and process.name().startswith("ray::do_chunk"):
                process.kill()


def kill_node(cluster, cancel):
    (node,) = cluster.worker_nodes
    workers = [process for process in processes_of(node) if process.name().startswith("ray::")]
    cluster.remove_node(node, allow_graceful=False)
    eventually(lambda: all(has_exited(worker.pid) for worker in workers))


def interrupt(cluster, cancel):
    cancel.set()


def test_a_slow_episode_holds_up_no_other_and_alone_is_played_again(cluster, tmp_path):
    folder, out = folder_of(tmp_path / "awm"), tmp_path / "out.jsonl"
    first, over = threading.Lock(), threading.Event()

    def answer(request):
        if first.acquire(blocking=False):
            over.wait(120)
        return "No."

    def lines_saved():
        with suppress(FileNotFoundError):
            saved = [path.read_text() for path in tmp_path.glob("out.jsonl*")]
            return len({line for text in saved for line in text.splitlines()})

    with ModelServer() as server, Runner() as runner, ThreadPoolExecutor() as thread:
        server.answer, model = answer, OpenAIEndpoint("small", server.url)
        running = thread.submit(rollout, runner, model, folder, k=20, workers=4, ray=True, out=out)
        try:
            eventually(lambda: lines_saved() == 19)
            kill_workers(cluster, None)
            report = running.result()
        finally:
            over.set()
    assert [row.scores for row in report.rows] == [{"reward": 0}] * 20
    assert len(server.requests) == 21


@pytest.mark.parametrize("mishap", [interrupt, kill_workers, kill_node])
def test_no_row_is_lost_or_repeated(cluster, tmp_path, mishap):
    (gate := tmp_path / "gate").touch()
    scorer, out, cancel = CodeScorer(name="gated", code=GATED), tmp_path / "out.jsonl", Cancel()
    with Runner(grants=Grants(write=tmp_path)) as runner, ThreadPoolExecutor() as thread:

        def run(cancel=None):
            rows = numbers(400, gate=str(gate))
            return runner.score_rows(scorer, rows, reuse=True, ray=True, out=out, cancel=cancel)

        running = thread.submit(run, cancel)
        try:
            eventually(lambda: len(list(tmp_path.glob("gate.*"))) == 2)  # Both nodes are mid-chunk.
            stuck = [int(path.suffix[1:]) for path in tmp_path.glob("gate.*")]
            mishap(cluster, cancel)
            eventually(lambda: any(map(has_exited, stuck)))  # Its sandbox went with it.
        finally:
            gate.unlink()
        report = running.result()
        assert report.rows.interrupted == (mishap is interrupt)
        if mishap is interrupt:
            assert run().rows.resumed == len(report)
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(line["row"], line["input"]["output"], line["scores"]) for line in lines] == [
        (n, str(n), {"gated": n % 2}) for n in range(400)
    ]
