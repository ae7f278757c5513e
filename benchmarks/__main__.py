"""Print every figure with its method, or some: `python -m benchmarks [TOPIC ...]`."""

import importlib
import os
import platform
import subprocess
import sys

import psutil

from benchmarks.harness import print_table
from dev import peer_python

TOPICS = [
    *("calls", "own_code", "endurance"),
    *("notebook", "store", "workbench", "testing", "scoring", "reports", "review"),
    *(
        "mcp",
        "worlds",
        "episodes",
        "tasks",
        "questions",
        "rollouts",
        "evaluations",
        "trainers",
        "scale",
    ),
]
PEERS = {
    "kiln": "kiln-ai",
    "strands": "strands-env",
    "inspect": "inspect-ai",
    "pydantic_evals": "pydantic-evals",
    "fastmcp": "fastmcp",
}
HEAD = """\
# Benchmarks

Measured on {machine}.
The peers are {peers}."""


def head() -> str:
    def release(peer: str, name: str) -> str:
        ask = f"from importlib.metadata import version; print(version({name!r}))"
        return (
            f"{name} {subprocess.check_output([peer_python(peer), '-c', ask], text=True).strip()}"
        )

    memory = psutil.virtual_memory().total / 2**30
    machine = (
        f"{os.cpu_count()} {platform.machine()} cores and {memory:.0f} GB, with {platform.system()}"
        f" {platform.release().partition('-')[0]} and Python {platform.python_version()}"
    )
    return HEAD.format(machine=machine, peers=", ".join(map(release, PEERS, PEERS.values())))


def print_section(topic: str) -> None:
    module = importlib.import_module(f"benchmarks.bench_{topic}")
    title = "MCP" if topic == "mcp" else topic.capitalize().replace("_", " ")
    print(f"\n## {title}\n\n{module.__doc__.strip()}\n")
    print_table(module.measure())


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TOPICS):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from {', '.join(TOPICS)}.")
    if len(sys.argv) == 2:
        print_section(sys.argv[1])
        sys.exit()
    if len(sys.argv) == 1:
        print(head(), flush=True)
    for topic in sys.argv[1:] or TOPICS:  # A process each, so that none warms or bloats the next.
        subprocess.run([sys.executable, "-m", "benchmarks", topic], check=True)
