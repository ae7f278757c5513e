"""Describe an episode's state for a fork of it, and restore that state in the fork."""

import hashlib
import itertools
import os
import random
import sqlite3
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from kiln_core.guest.worlds import DATABASE
from kiln_sandbox.inside import imports

_PLAIN = (str, bytes, int, float, date, timedelta, Decimal, itertools.count, type(None))
_COLLECTIONS = (list, tuple, set, frozenset, deque)
DEEPEST = 12


class Variables:
    """The top-level variables of a world and of the modules that it carries.

    `more` has further places where a world keeps things, such as its app's `state`.
    """

    def __init__(self, namespace: dict[str, Any], more: list[dict[str, Any]]) -> None:
        carried = {name.removesuffix(".py") for name in os.listdir() if os.path.islink(name)}
        self._modules = {namespace["__name__"]: namespace} | {
            name: vars(module)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in carried
        }
        self._more = {str(place): names for place, names in enumerate(more)}
        self._at_first = self._digest()

    @property
    def have_changed(self) -> bool:
        """Tell whether any has changed since the top level ended, random generators apart."""
        return self._digest() != self._at_first

    def random_states(self) -> dict[str, Any]:
        """Return the state of each generator, as plain data."""
        return {
            name: each.getstate() if isinstance(each, random.Random) else _listed(_get(each))
            for name, each in self._generators().items()
        }

    def set_random_states(self, states: Mapping[str, Any]) -> None:
        if "numpy.random" in states:
            __import__("numpy.random")  # An endpoint of the other episode may have imported it.
        for name, each in self._generators().items():
            if (state := states.get(name)) is None:
                continue
            if isinstance(each, random.Random):
                each.setstate((state[0], tuple(state[1]), state[2]))
            elif hasattr(each, "set_state"):
                each.set_state(state)
            else:
                each.bit_generator.state = state

    def _named(self) -> Iterator[tuple[str, Any]]:
        for place, names in {**self._modules, **self._more}.items():
            for name, value in list(names.items()):
                if not name.startswith("__"):
                    yield f"{place}:{name}", value

    def _generators(self) -> dict[str, Any]:
        found = {"random": random.random.__self__}  # type: ignore[attr-defined]
        kinds: tuple[type, ...] = (random.Random,)
        if numpy_random := imports.find("numpy.random"):
            found["numpy.random"] = numpy_random
            kinds += (numpy_random.Generator, numpy_random.RandomState)
        return found | {name: value for name, value in self._named() if type(value) in kinds}

    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for name, value in self._named():
            if type(value) is not random.Random and (data := self._data(value, set(), 0)):
                digest.update(f"{name}={data}\n".encode(errors="replace"))
        return digest.digest()

    def _data(self, value: Any, seen: set[int], depth: int) -> str:
        """Return plain data or an author's own object as text. A library's object gives none."""
        kind = type(value)
        if issubclass(kind, _PLAIN):
            return repr(value)
        if kind is random.Random:
            return str(hash(value.getstate()[1]))
        if id(value) in seen or depth > DEEPEST:
            return ""
        if issubclass(kind, dict):
            parts: Any = itertools.chain.from_iterable(value.items())
        elif issubclass(kind, _COLLECTIONS):
            parts = value
        elif (value if kind is type else kind).__module__ in self._modules:
            named = getattr(value, "__dict__", {})
            parts = (each for name, each in named.items() if not name.startswith(("__", "_sa_")))
        else:
            return ""
        seen.add(id(value))
        return f"[{','.join(self._data(each, seen, depth + 1) for each in list(parts))}]"


def put_rows(database: bytes) -> None:
    """Replace the episode's database through SQLite, so that open connections see the change."""
    with closing(sqlite3.Connection(":memory:")) as source:
        source.deserialize(database)
        with closing(sqlite3.connect(DATABASE)) as target:
            source.backup(target)


def _get(generator: Any) -> Any:
    is_legacy = hasattr(generator, "get_state")
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _listed(value) for name, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state
