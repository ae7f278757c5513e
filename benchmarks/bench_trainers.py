"""OpenEnv's client times `kiln-nb serve --openenv`, and then OpenEnv's own AgentWorldModel server
from `OPENENV_CHECKOUT`, on the real worlds in `AWM_DATA`. Times are medians over the worlds, each
of which has been used before. A reset ends the last episode and lists the tools. The peer's
includes the 0.5 s that it sleeps once its world's port is open. A fork is made in Python, after
five calls.
"""

import json
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, ask_peer, median_time
from benchmarks.world_plans import plan_for
from dev import peer_python
from kiln_core import Project, Runner
from kiln_core.worlds import Episode, import_folder

PEER = "OpenEnv's server"
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


def measure() -> Iterator[Figure]:
    if not {"AWM_DATA", "OPENENV_CHECKOUT"} <= os.environ.keys():
        print("Set AWM_DATA and OPENENV_CHECKOUT to run this (docs/development.md).")
        return
    os.environ.update(OFFLINE)
    data = Path(os.environ["AWM_DATA"])
    calls = {each["task"]["scenario"]: each["calls"] for each in plan_for(data, 5)["episodes"]}
    with tempfile.TemporaryDirectory() as folder:
        project = Project.open(Path(folder, "project"), create=True)
        import_folder(project, data)
        yield Figure("a fork", _fork(project, calls), target="20 ms")
        tasks = [{"task": f"{key}/{project.verifiers.of(key)[0].key}"} for key in calls]
        with _running("kiln_nb", "serve", project.folder, "--openenv", "--no-token") as url:
            ours = _time(url, tasks, calls, resets=15)
        with _their_server(data, Path(folder, "data")) as url:
            theirs = _time(url, [{"scenario": key} for key in calls], calls, resets=1)
    yield Figure("a reset", ours["reset"], theirs["reset"], PEER, "50×")
    yield Figure("a step", ours["step"], theirs["step"], PEER, "2×")


def _fork(project: Project, calls: dict[str, Any]) -> float:
    seconds = []
    with Runner(project) as runner:
        for key, own in calls.items():
            with Episode(runner, project.worlds[key], random_seed=7) as e, ExitStack() as forks:
                for call in own:
                    e.try_call(*call)
                seconds.append(median_time(lambda: forks.enter_context(e.fork()), 15))
    return statistics.median(seconds)


def _time(url: str, tasks: list[Any], calls: dict[str, Any], resets: int) -> Any:
    episodes = [(task, own[0]) for task, own in zip(tasks, calls.values(), strict=True)]
    plan = json.dumps({"episodes": episodes, "resets": resets})
    return ask_peer("openenv", "openenv_timing.py", url, plan)


@contextmanager
def _their_server(data: Path, copy: Path) -> Iterator[str]:
    shutil.copytree(data, copy, ignore=shutil.ignore_patterns("databases"))
    for name in ("gen_verifier.jsonl", "gen_verifier.pure_code.jsonl"):
        (copy / name).touch()  # It would download a file that is missing.
    os.environ["AWM_DATA_DIR"] = str(copy)
    app = "agent_world_model_env.server.app:app"
    folder = Path(os.environ["OPENENV_CHECKOUT"], "envs")
    with _running("uvicorn", app, "--app-dir", folder, "--log-level", "warning") as url:
        yield url


@contextmanager
def _running(*words: str | Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [peer_python("openenv"), "-m", *words, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    raise RuntimeError(f"{words[0]} did not start.")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
