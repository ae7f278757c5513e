"""Pydantic loads most of itself on first use. This uses it once, before processes are forked."""

import dataclasses
import datetime
import decimal
import enum
import uuid

import pydantic


def _use_it() -> None:
    class Kind(enum.Enum):
        ONE = "one"

    @dataclasses.dataclass
    class Pair:
        values: tuple[int, decimal.Decimal]

    class Model(pydantic.BaseModel):
        name: str = pydantic.Field(min_length=1)
        kind: Kind | None = None

    def function(day: datetime.date, models: list[Model], ids: set[uuid.UUID], pair: Pair) -> None:
        """Take one of each common type."""

    given = {"day": "2000-01-01", "models": [{"name": "a"}], "ids": [], "pair": {"values": [1, 2]}}
    pydantic.validate_call(function)(**given)  # type: ignore[arg-type]


# Python specialises a function after a few runs, and a fork that did so would copy its pages.
for _ in range(10):
    _use_it()
