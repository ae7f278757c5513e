"""Importing this serves a sample world, in the template that all worlds are forked from.

The libraries import and build much on first use, and Python tunes code that has run a few times,
so that is paid once and not by each episode. The same world shows whether two shortcuts through
FastAPI are safe in the installed release.
"""

import sys
from contextlib import ExitStack, suppress
from typing import Any

import anyio
import sqlalchemy

from kiln_core.guest.worlds import openapi, requests, sample_world

ROUNDS = 4


def _serve_sample(rounds: int) -> object:
    """Serve the sample world, and return all that an agent would see of it."""
    engine = sqlalchemy.create_engine("sqlite://")
    app = sample_world.make_app(engine)
    operations = openapi.operations(app.openapi())

    async def call_each() -> list[object]:
        engine.clear_compiled_cache()  # As in a new episode.
        replies = [
            await requests.call(app, operations[n], given, {}) for n, given in sample_world.CALLS
        ]
        with engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM boxes")
        return [(reply.status, reply.text) for reply in replies]

    replies = [anyio.run(call_each) for _ in range(rounds)]
    engine.dispose()
    sqlalchemy.orm.clear_mappers()
    return operations, replies[0]


def _no_models(*given: object, **named: object) -> set[Any]:
    return set()


def _place_of(endpoint: Any) -> dict[str, Any]:
    if (code := getattr(endpoint, "__code__", None)) is None:
        return {}
    return {"file": code.co_filename, "line": code.co_firstlineno, "function": code.co_name}


_SHORTCUTS = (
    # Builds a validator for every field of every model, to list models that pydantic finds again
    # by itself. It is a third of the time that a world takes to load.
    ("fastapi._compat.v2", "get_flat_models_from_fields", _no_models),
    ("fastapi.openapi.utils", "get_flat_models_from_fields", _no_models),
    # Tokenizes an endpoint's source at its first call, to learn a line that its code knows.
    ("fastapi.routing", "_extract_endpoint_context", _place_of),
)


def _warm_up() -> None:
    """Keep the shortcuts only if the sample behaves the same, since their names are private."""
    expected = _serve_sample(1)
    with suppress(Exception), ExitStack() as undo:
        for module_name, name, shortcut in _SHORTCUTS:
            if original := getattr(module := sys.modules.get(module_name), name, None):
                undo.callback(setattr, module, name, original)
                setattr(module, name, shortcut)
        if _serve_sample(ROUNDS) == expected:
            undo.pop_all()


_warm_up()
