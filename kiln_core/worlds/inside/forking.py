"""Work done once in a loaded world, so that each episode forked from it has less to do."""

import ctypes
import gc
import itertools
import os
import platform
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sqlalchemy import LABEL_STYLE_TABLENAME_PLUS_COL, Engine, event, insert, select
from sqlalchemy.orm import Mapper, Session

FORKS_BEFORE_COMPILING = 4
"""A world that is started only once or twice would not earn the time back."""
_WORKED_OUT_ON_USE = ("relationships", "_get_clause", "_sorted_tables", "_insert_cols_as_none")
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_SIZES = (65_000, 8000, 1000, *range(248, 23, -16))
_MOST_BLOCKS, _MOST_BYTES = 20_000, 8_000_000


def mappers_from_now_on() -> list[Mapper[Any]]:
    found: list[Mapper[Any]] = []
    event.listen(Mapper, "mapper_configured", lambda mapper, _: found.append(mapper))
    return found


def prepare_to_fork(mappers: list[Mapper[Any]], engines: Iterable[Engine]) -> None:
    pid, forks = os.getpid(), itertools.count()

    def before_fork() -> None:
        if os.getpid() == pid and next(forks) == FORKS_BEFORE_COMPILING:
            _compile_each_table(mappers, engines)
            gc.freeze()
            _fill_holes()

    os.register_at_fork(before=before_fork)
    _fill_holes()


def _compile_each_table(mappers: list[Mapper[Any]], engines: Iterable[Engine]) -> None:
    """SQLAlchemy keeps what it learns of each column. No endpoint runs, and no SQL.

    Some names are private. A release that drops one is only slower.
    """
    for engine, mapper in itertools.product(engines, mappers):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            key = mapper.get_property_by_column(mapper.primary_key[0]).class_attribute
            query = select(mapper).filter(key == 1).set_label_style(LABEL_STYLE_TABLENAME_PLUS_COL)
            for statement in (query.limit(1), insert(mapper.class_.__table__)):
                statement._generate_cache_key()
                statement.compile(engine)
            for name in _WORKED_OUT_ON_USE:
                getattr(mapper, name)
    with suppress(Exception):
        for kind in Session.__subclasses__():  # Each sessionmaker has one.
            Session.dispatch._for_class(kind)  # type: ignore[call-arg, arg-type]


def _fill_holes() -> None:
    """Loading leaves holes all over the C heap. A fork's SQLite would put its small blocks in
    them, and copy a shared page for each. With the holes filled, they go side by side.
    """
    if not _IS_GLIBC:
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    end, frontier = libc.sbrk(0), 0
    for size in _SIZES:
        for _ in range(min(_MOST_BLOCKS, _MOST_BYTES // size)):
            # Holes are used first, so a block past all the others means that none is left.
            if (block := libc.malloc(size)) > (frontier or end - size):
                frontier = block
                break
