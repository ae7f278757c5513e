"""Small artifacts, and ways to look at a project's files."""

import json
import sqlite3
from contextlib import closing

from kiln_core.store import CodeScorer, CodeTool, Verifier, World

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


def tool(key="add", n=0, **fields):
    defaults = {
        "name": key,
        "tool_function_name": key,
        "tool_description": "Add a number.",
        "parameters_schema": SCHEMA,
        "code": f"def run(a):\n    return a + {n}\n",
    }
    return CodeTool(**defaults | fields)


def scorer(key="short", n=0, **fields):
    code = f"def score(output):\n    return {{'{key}': float(len(output) < {n + 5})}}\n"
    return CodeScorer(**{"name": key, "code": code} | fields)


def world(key="shop", n=0, **fields):
    return World(**{"name": key, "code": f"app = {n}\n", "seed": database(1)} | fields)


def verifier(key="bought", n=0, **fields):
    code = f"def verify_task_completion(**_):\n    return {n}\n"
    return Verifier(**{"name": key, "code": code, "task": "Buy it.", "world": "shop"} | fields)


MAKERS = {"tool": tool, "scorer": scorer, "world": world, "verifier": verifier}


def prepared(project, kind):
    """The collection for a kind, ready to save in, and the function that makes samples."""
    if kind == "verifier":
        project.worlds.save(world())
    return project.collection(kind), MAKERS[kind]


def database(value):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE t AS SELECT {value} AS n")
        return connection.serialize()


def snapshot(folder):
    """Every file's bytes, and enough to tell that it was not even written again."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_ino)
        for path in folder.rglob("*")
        if path.is_file()
    }


def read(path):
    return json.loads(path.read_bytes())


def change(path, /, **changes):
    """Edit a JSON file as another program would."""
    path.write_text(json.dumps(read(path) | changes, indent=2))


def write_record(folder, stem, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}.kiln").write_text(json.dumps(fields | {"model_type": stem}))
    return folder / f"{stem}.kiln"


def write_run(task_folder, id, output, rating=None, **fields):
    output = {"output": output, "rating": rating}
    return write_record(
        task_folder / "runs" / id, "task_run", id=id, input="hi", output=output, **fields
    )
