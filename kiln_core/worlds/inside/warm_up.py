"""Importing this serves one request from a tiny app.

The libraries import and build much on first use. Done here, in the template that all worlds are
forked from, that is paid once and not by each world or each episode.
"""

import asyncio
import datetime

import anyio._backends._asyncio  # noqa: F401
import sqlalchemy
from fastapi import FastAPI
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from sqlalchemy import orm

from kiln_core.worlds.inside import requests, schemas, shortcuts


def _serve_one_request() -> None:
    class Base(orm.DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = "rows"
        id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
        made = sqlalchemy.Column(sqlalchemy.DateTime)

    class Body(BaseModel):
        made: datetime.datetime | None = None

    app, engine = FastAPI(), sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)

    @app.post("/rows/{id}", operation_id="add")
    async def add(id: int, body: Body) -> Body:
        with orm.Session(engine) as session:
            session.add(Row(id=id, made=body.made))
            session.query(Row).filter(Row.id == id).all()
        return body

    operation = schemas.operations(app.openapi())["add"]
    arguments = {"id": 1, "made": "2000-01-01T00:00:00"}
    Draft202012Validator(operation.schema).validate(arguments)
    asyncio.run(requests.request(app, operation, arguments, {}))
    engine.dispose()
    Base.registry.dispose()


shortcuts.skip_unused_work()
_serve_one_request()
