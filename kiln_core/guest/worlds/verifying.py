"""Run a verifier on copies of the two databases, so that it can change neither."""

import contextlib
import json
import math
import os
import sqlite3
from types import CodeType
from typing import Any

from kiln_core.guest.worlds import SUFFIXES
from kiln_sandbox import loading

DEEPEST = 32


def verify(
    code: str, filename: str, first_line: int, compiled: CodeType | None, final_answer: str
) -> dict[str, Any]:
    """The caller has put initial.db and final.db in the working directory."""
    paths = {f"{name}_db_path": os.path.abspath(f"{name}.db") for name in ("initial", "final")}
    try:
        source, given = loading.padded(code, first_line), {"sqlite3": sqlite3, "json": json}
        namespace = vars(loading.run_module(compiled, source, filename, "verifier", given))
        if "verify_task_completion" not in namespace:
            raise NameError("The code defines no function named verify_task_completion.")
        result = namespace["verify_task_completion"](**paths, final_answer=final_answer)
        if hasattr(result, "__await__"):
            import asyncio

            result = asyncio.run(result)
        return {"result": _plain(result)}
    finally:
        # The folder is used again, and a journal that was left would be played into the next copy.
        for path in paths.values():
            for suffix in SUFFIXES:
                with contextlib.suppress(OSError):
                    os.remove(path + suffix)


def _plain(value: Any, depth: int = 0) -> Any:
    """Whatever a verifier adds to its verdict is only shown, so no value of it is an error."""
    if depth < DEEPEST and isinstance(value, dict):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < DEEPEST and isinstance(value, list | tuple | set | frozenset | sqlite3.Row):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return repr(value)
