"""Do work once in a loaded world, so that each episode forked from it has less to do."""

import itertools
import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sqlalchemy import LABEL_STYLE_TABLENAME_PLUS_COL, Engine, event, insert, select
from sqlalchemy.orm import Mapper

FORKS_BEFORE_COMPILING = 4
"""A world that is started only once or twice would not earn the time back."""


def mappers_from_now_on() -> list[Mapper[Any]]:
    """Return a list to which each SQLAlchemy mapper is added when it is configured."""
    found: list[Mapper[Any]] = []
    event.listen(Mapper, "mapper_configured", lambda mapper, _: found.append(mapper))
    return found


def prepare_to_fork(mappers: list[Mapper[Any]], engines: Iterable[Engine]) -> None:
    """Arrange to compile statements for each table, once the world has been forked a few times."""
    pid, forks = os.getpid(), itertools.count()

    def before_fork() -> None:
        if os.getpid() == pid and next(forks) == FORKS_BEFORE_COMPILING:
            _compile_each_table(mappers, engines)

    os.register_at_fork(before=before_fork)


def _compile_each_table(mappers: list[Mapper[Any]], engines: Iterable[Engine]) -> None:
    """Compile statements, since SQLAlchemy keeps what it learns. No endpoint or SQL runs."""
    for engine, mapper in itertools.product(engines, mappers):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            key = mapper.get_property_by_column(mapper.primary_key[0]).class_attribute
            query = select(mapper).filter(key == 1).set_label_style(LABEL_STYLE_TABLENAME_PLUS_COL)
            for statement in (query.limit(1), insert(mapper.class_.__table__)):
                statement.compile(engine)
            list(mapper.relationships)
