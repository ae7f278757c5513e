"""Which saved versions make up one artifact's history, across renames and moves, and their numbers.

A version's kiln_nb.json names the versions that it was saved over. Versions that nothing links,
such as those that Kiln wrote, belong together if they share a name and a place.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar


class LinkedVersion(Protocol):
    """What this module needs to know of a saved version."""

    archived: bool

    @property
    def id(self) -> str: ...
    @property
    def family(self) -> tuple[str, str]: ...
    @property
    def age(self) -> float: ...
    @property
    def parents(self) -> list[str]: ...
    @property
    def own_number(self) -> int | None: ...


V = TypeVar("V", bound=LinkedVersion)


def histories(versions: Iterable[V]) -> dict[tuple[str, str], list[V]]:
    """Group versions into histories, oldest first, by the place and key that each has now."""
    by_age = sorted(versions, key=lambda version: version.age)
    lines = {version.id: [version] for version in by_age}
    for version in by_age:
        for parent in version.parents:
            line, own = lines.get(parent), lines[version.id]
            if line is not None and line is not own:
                line += own
                lines.update((member.id, line) for member in own)
    heads: dict[int, V] = {}
    for version in sorted(by_age, key=lambda version: not version.archived):
        heads[id(lines[version.id])] = version
    grouped = defaultdict(list)
    for version in by_age:
        grouped[heads[id(lines[version.id])].family].append(version)
    return grouped


def numbers(history: Sequence[LinkedVersion]) -> dict[str, int]:
    """Number a history's versions by id. One with no number of its own follows the one before."""
    numbered, last = {}, 0
    for version in history:
        last = numbered[version.id] = version.own_number or last + 1
    return numbered


def common_ancestor(history: Sequence[V], versions: Sequence[V]) -> V | None:
    """Return the newest version that all of these descend from, if the history still has one."""
    parents = {version.id: version.parents for version in history}

    def ancestors(version: V) -> set[str]:
        found, waiting = set[str](), list(version.parents)
        while waiting:
            if (parent := waiting.pop()) not in found:
                found.add(parent)
                waiting += parents.get(parent, ())
        return found

    shared = set.intersection(*map(ancestors, versions))
    return next((version for version in reversed(history) if version.id in shared), None)
