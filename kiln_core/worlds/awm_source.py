"""A world's source in the shape that AgentWorldModel's own runners need.

They point a world at its database by rewriting each line that holds `create_engine(`, and serve
it by rewriting the line that holds `uvicorn.run(app`. Most worlds already have that shape.
"""

import ast
import json
import re
from collections.abc import Sequence

from kiln_core.authoring.parsing import parse
from kiln_core.guest.worlds import ALWAYS_OFFERED, READ_ONLY
from kiln_core.store.world_tasks import TaskData
from kiln_sandbox.loading import source_lines

_MARK = "# Send every connection to the database that the runner chose."
_REDIRECT = f"""{_MARK}
import os as _os, re as _re, sqlite3 as _sqlite3, sqlalchemy as _sqlalchemy
_engine = _sqlalchemy.create_engine(_os.environ.get("DATABASE_PATH", "sqlite:///world.db"))
_os.environ["DATABASE_PATH"] = f"sqlite:///{{_engine.url.database}}"
def _connect(database, *values, _real=_sqlite3.connect, _path=_engine.url.database, **options):
    if _re.search({READ_ONLY!r}, str(database)):
        _path, values, options["uri"] = f"file:{{_path}}?mode=ro", values[:6], True
    return _real(_path, *values, **options | {{"check_same_thread": False}})
_sqlite3.connect = _sqlite3.dbapi2.connect = _connect"""
_MAIN = """
if __name__ == "__main__":
    import os, uvicorn
    host, port = os.environ.get("HOST", "127.0.0.1"), int(os.environ.get("PORT", 8000))
    uvicorn.run(app, host=host, port=port)
"""
_ONE_TASK = """

def verify_task_completion(
    initial_db_path, final_db_path, final_answer=None, _own=verify_task_completion
):
    task = __import__("json").loads({task!r})
    given = _own({arguments})
    if isinstance(given, dict) and "result" in given:
        return given
    reward = given.get("reward") if isinstance(given, dict) else given
    return {{"result": "complete" if reward == 1 and reward is not True else "others"}}
"""
_ENGINE_LINE = re.compile(r"\s*\w+ = (\w+\.)?create_engine\(.*\)\s*")
_SERVING_LINE = re.compile(r"    uvicorn\.run\(app\b.*\)\s*")


def for_awm_runners(code: str) -> str:
    lines, body = source_lines(code), parse(code).body
    can_serve = _all_match(lines, "uvicorn.run(app", _SERVING_LINE)
    can_redirect = _MARK in lines or (
        _all_match(lines, "create_engine(", _ENGINE_LINE)
        and "sqlite3" not in code
        and not re.search(READ_ONLY, code)
    )
    if can_serve and can_redirect:
        return code
    if not can_serve:
        for node in reversed(body):
            if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
                del lines[node.lineno - 1 : node.end_lineno]
        lines = [line.replace("uvicorn.run(app", "uvicorn.run (app") for line in lines] + [_MAIN]
    if not can_redirect:
        lines = [line.replace("create_engine(", "create_engine (") for line in lines]
        futures = [n for n in body if isinstance(n, ast.ImportFrom) and n.module == "__future__"]
        lines.insert(futures[-1].end_lineno or 0 if futures else 0, _REDIRECT)
    return "\n".join(lines)


def for_one_task(code: str, parameters: Sequence[str], task: TaskData) -> str:
    """Return a verifier with a task built in, which takes and returns what those runners expect."""
    named = [name for name in parameters if name in (*ALWAYS_OFFERED, "task")]
    arguments = ", ".join(f"{name}={name}" for name in named)
    return code.rstrip() + "\n" + _ONE_TASK.format(task=json.dumps(task), arguments=arguments)


def may_give_a_number(code: str) -> bool:
    """Return whether a verifier's function may return anything but a dict with a "result"."""
    functions = [n for n in parse(code).body if getattr(n, "name", "") == "verify_task_completion"]
    nodes = [each for function in functions[-1:] for each in ast.iter_child_nodes(function)]
    for node in nodes:
        if isinstance(node, ast.Return) and node.value:
            has_result = re.search(r"'result'|result=", ast.unparse(node.value))
            if not (
                has_result or (isinstance(node.value, ast.Name | ast.Call) and '"result"' in code)
            ):
                return True
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes += ast.iter_child_nodes(node)
    return False


def _all_match(lines: list[str], text: str, shape: re.Pattern[str]) -> bool:
    found = [line for line in lines if text in line]
    return bool(found) and all(
        shape.fullmatch(line) and line.count("(") == line.count(")") for line in found
    )
