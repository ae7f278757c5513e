"""Listing, finding and saving tools in a big project.

Each tool has its own 25 lines of code and a schema of three parameters. A listing loads and
validates every tool, on both sides. "First" is the first listing in a new process, imports left
out, with the files in the system's cache. "Again" is the median of later listings in that process.
Kiln turns its own cache off on Linux, so it is also timed with that cache forced on and
`readonly=True`. It then hands out shared objects and looks only at the JSON file's time, while we
look at both files and hand out copies. Saves are synced to disk.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.harness import Figure, ask_peer, median_time
from kiln_core.store import CodeTool, Project

CODE = '''import re
from collections import Counter

STOP_WORDS = {"a", "an", "and", "of", "the", "to"}


def words_in(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z']+", text.lower()) if word not in STOP_WORDS]


def run(text: str, top: int = NUMBER, order: str = "count") -> dict:
    """Count the commonest words.

    Args:
        text: The text to count.
        top: How many words to return.
        order: How to sort them.
    """
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}")
    counts = Counter(words_in(text)).most_common(top)
    if order == "word":
        counts.sort()
    return dict(counts)
'''

LIST = """
import json, sys, time
import kiln_core.base.json_schema
from kiln_core.store import Project
seconds = []
project = Project.open(sys.argv[1])
for _ in range(6):
    started = time.perf_counter()
    listed = len(list(project.tools))
    seconds.append(time.perf_counter() - started)
print(json.dumps({"count": listed, "first": seconds[0], "again": sorted(seconds[1:])[2]}))
"""

IMPORT = """
import time
started = time.perf_counter()
import kiln_core.store
print(time.perf_counter() - started)
"""


def make_tool(key: str, number: int) -> CodeTool:
    properties = {
        "text": {"type": "string", "description": "The text to count."},
        "top": {"type": "integer", "description": "How many words to return.", "default": number},
        "order": {"enum": ["count", "word"], "description": "How to sort them."},
    }
    return CodeTool(
        name=key,
        tool_function_name=key,
        tool_description="Count the commonest words.",
        parameters_schema={"type": "object", "properties": properties, "required": ["text"]},
        code=CODE.replace("NUMBER", str(number)),
    )


def fill(folder: Path, size: int) -> Project:
    """Write the files that saves would, without waiting for the disk after each."""
    project = Project.open(folder, create=True)
    for number in range(size):
        tool = make_tool(f"tool_{number}", number)
        home = folder / "code_tools" / f"{tool.id} - {tool.name}"
        home.mkdir(parents=True)
        for name, data in tool.folder_contents().items():
            (home / name).write_bytes(data)
    time.sleep(0.1)  # Neither cache trusts a file that has only just changed.
    return project


def in_new_process(script: str, *arguments: Path) -> str:
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)


def listings(project: Project, size: int) -> Iterator[Figure]:
    ours = json.loads(in_new_process(LIST, project.path))
    if size > 1_000:  # Kiln would take minutes.
        yield from (
            Figure(f"list {size:,} tools, {when}", ours[when]) for when in ("first", "again")
        )
        return
    theirs = ask_peer("kiln", "kiln_store.py", project.path)
    assert ours["count"] == theirs["count"] == size
    for when in "first", "again":
        yield Figure(f"list {size:,} tools, {when}", ours[when], theirs[when], "Kiln", "3×")
    yield Figure(
        f"list {size:,} tools, again", ours["again"], theirs["cached"], "Kiln, cache forced on"
    )
    yield Figure("import the store", float(in_new_process(IMPORT)), theirs["import"], "Kiln")


def lookups_and_saves(project: Project, size: int) -> Iterator[Figure]:
    tools, numbers, same = project.tools, count(size), make_tool("tool_7", 7)
    work = {
        "find a tool by name": lambda: tools["tool_7"],
        "find that no artifact has a name": lambda: project.find("absent"),
        "save an unchanged tool": lambda: tools.save(same),
        "save a new tool": lambda: tools.save(make_tool(f"tool_{next(numbers)}", 1)),
        "save a new version": lambda: tools.save(make_tool("tool_8", next(numbers))),
    }
    yield Figure(
        f"first lookup by name, among {size:,}", median_time(lambda: tools["tool_7"], 1, 0)
    )
    for name, action in work.items():
        yield Figure(f"{name}, among {size:,}", median_time(action, 11))


def measure() -> Iterator[Figure]:
    for size in 1_000, 10_000:
        with tempfile.TemporaryDirectory() as folder:
            project = fill(Path(folder), size)
            yield from listings(project, size)
            yield from lookups_and_saves(project, size)
