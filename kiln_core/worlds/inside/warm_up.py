"""Importing this serves a tiny app, in the template that all worlds are forked from.

The libraries import and build much on first use, so that is paid once and not by each world or
episode. The same app shows whether two shortcuts through FastAPI are safe in the installed release.
"""

import asyncio
import datetime
import enum
import sys
from contextlib import ExitStack, suppress
from typing import Any

import anyio._backends._asyncio  # noqa: F401
import sqlalchemy
from fastapi import FastAPI
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from sqlalchemy import orm

from kiln_core.worlds.inside import requests, schemas


def _serve_tiny_app() -> object:
    """All that an agent would see of it."""

    class Base(orm.DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = "rows"
        id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
        made = sqlalchemy.Column(sqlalchemy.DateTime)

    class Size(enum.Enum):
        SMALL = "small"

    class Part(BaseModel):
        """Nested, so that FastAPI has to find it."""

        size: Size

    class Body(BaseModel):
        made: datetime.datetime | None = None
        parts: list[Part] = []

    app, engine = FastAPI(), sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)

    @app.post("/rows/{id}", operation_id="add")
    async def add(id: int, body: Body, size: Size = Size.SMALL) -> Body:
        with orm.Session(engine) as session:
            session.add(Row(id=id, made=body.made))
            session.query(Row).filter(Row.id == id).all()
        return body

    operation = schemas.operations(app.openapi())["add"]
    good = {"id": 1, "made": "2000-01-01T00:00:00"}
    Draft202012Validator(operation.schema).validate(good)
    calls = (requests.request(app, operation, given, {}) for given in (good, {"id": "one"}))
    replies = [(reply.status, reply.body) for reply in map(asyncio.run, calls)]
    engine.dispose()
    Base.registry.dispose()
    return operation, replies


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
    """The names are private. A release that drops one, or uses it otherwise, is only slower."""
    expected = _serve_tiny_app()
    with suppress(Exception), ExitStack() as undo:
        for module_name, name, shortcut in _SHORTCUTS:
            if original := getattr(module := sys.modules.get(module_name), name, None):
                undo.callback(setattr, module, name, original)
                setattr(module, name, shortcut)
        if _serve_tiny_app() == expected:
            undo.pop_all()


_warm_up()
