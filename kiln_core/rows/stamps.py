"""Record what a run's results depend on, and decide whether another run may add to them."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from kiln_core.base.errors import KilnError
from kiln_core.base.faults import fault_of
from kiln_core.rows.results import RunRecord, ScoredRow
from kiln_sandbox.secrets import SHORTEST, mask

START_AFRESH = "Name another output file, or start afresh with overwrite=True (--overwrite)."
CHANGES_SHOWN = 8
SHORTEST_UNGUESSABLE = 12
WENT_WITHOUT = (
    "A model or a server could not be used, and the scorer went on. A resume tries again."
)
# How a row's error or warning says that it lacked each kind of thing.
ASKS_FOR_A_PATH, ASKS_FOR_THE_NETWORK = r"--allow-(read|write)|The granted path", "--allow-net"
ASKS_FOR_A_PACKAGE = "No module named"
_ASKS = re.compile(f"{ASKS_FOR_A_PATH}|{ASKS_FOR_THE_NETWORK}|{ASKS_FOR_A_PACKAGE}|--env ")
_SALT = os.urandom(12).hex()  # One for each process, so that its slow digests are made once.


class OutputError(KilnError):
    """The output file cannot be written, or belongs to another run."""


class OtherInput(OutputError):
    """The output file's rows were made from other input."""


class Condition(NamedTuple):
    """One thing that can decide a result, such as a tool's code or a granted variable."""

    value: str
    #: Whether the file holds the value itself, a quick digest, or one that is slow to guess from.
    stored_as: Literal["text", "digest", "slow digest"] = "slow digest"
    #: It may be added between runs if an earlier row's error or warning matches this pattern.
    asked_for_by: str | None = None
    #: False for what only decides whether a row finishes, and never its score.
    must_stay: bool = True
    #: What a refusal says of it besides its name.
    detail: str = ""


Conditions = dict[str, Condition]


def quick_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


@lru_cache(maxsize=4096)
def slow_digest(text: str, salt: str) -> str:
    """Digest what may be a secret. Each guess at it then costs 16 MB and tens of milliseconds."""
    data = text.encode(errors="surrogatepass")
    return hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=4).hex()


def is_guessable(secret: str) -> bool:
    """Tell whether a secret is so short, like a PIN, that one could try every likely value."""
    return SHORTEST <= len(secret.strip()) < SHORTEST_UNGUESSABLE


def met_outside_fault(row: ScoredRow) -> bool:
    """Tell whether a service or the machinery failed the row, even if its code caught that."""
    if not (row.errors or row.warnings):
        return False
    was_caught = any(warning.endswith(WENT_WITHOUT) for warning in row.warnings)
    return was_caught or any(fault_of(error).is_outside for error in row.errors)


def unmet_needs(row: ScoredRow) -> list[str]:
    """Return what the row says of a grant, a variable, a package or a limit that it lacked."""
    needs = [e.message for e in row.errors if e.kind == "limit" or _ASKS.search(e.message)]
    return needs + list(filter(_ASKS.search, row.warnings))


class Stamp:
    """The conditions of one run.

    Some show only as rows are done, such as the models that a scorer asks. A row lists those in
    `used`, and `identify` says what such a name means now. `first_format` is the stamp that this
    run would have had in files that hold no record. `changed` names changes found by other means.
    """

    def __init__(
        self,
        conditions: Mapping[str, Condition],
        identify: Callable[[str], Conditions] = lambda name: {},
        first_format: str = "",
        changed: Iterable[str] = (),
    ) -> None:
        self._conditions, self._identify = dict(conditions), identify
        self._first_format, self._changed = first_format, list(changed)
        self.record = RunRecord("", _SALT, {})

    def follow(
        self, earlier: RunRecord | None, rows: Callable[[], Iterable[ScoredRow]], anyway: bool
    ) -> list[str]:
        """Carry on from a file's latest record and its rows. Return the changes that forbid it."""
        first = next(iter(rows()), None)
        record = self.record = RunRecord("", earlier.salt if earlier else _SALT, {})
        self._store(self._conditions)
        changes = list(self._changed)
        if earlier:
            self.learn(earlier.used)
            if record.conditions == earlier.conditions and not changes:
                self.record = earlier
                return []
            record.follows = [*earlier.follows, earlier.stamp]
            changes += self._differences(earlier.conditions, rows)
        elif first:
            record.follows = [first.stamp]
            if first.stamp != self._first_format:
                changes.append("the code, its tools or the options changed")
        record.stamp = quick_digest(json.dumps([record.conditions, record.follows], sort_keys=True))
        if changes and not any(map(self.keeps, rows())):
            changes = []  # Every row will be done again, so nothing can be mixed.
        record.mixed = list(dict.fromkeys([*(earlier.mixed if earlier else ()), *changes]))
        return [] if anyway else changes

    def accepts(self, stamp: str) -> bool:
        return stamp == self.record.stamp or stamp in self.record.follows

    def keeps(self, row: ScoredRow) -> bool:
        """Tell whether a stored row stands, or must be done again."""
        may_have_it_now = row.stamp != self.record.stamp and unmet_needs(row)
        return not (may_have_it_now or met_outside_fault(row))

    def learn(self, used: Iterable[str]) -> None:
        """Add to the record what these names mean now."""
        for name in used:
            if name not in self.record.used:
                self.record.used.append(name)
                found = self._identify(name)
                self._conditions |= found
                self._store(found)

    def _store(self, conditions: Conditions) -> None:
        for name, (value, form, *_) in conditions.items():
            if form != "text":
                value = quick_digest(value)
            if form == "slow digest":
                value = slow_digest(value, self.record.salt)
            self.record.conditions[name] = value

    def _differences(
        self, earlier: dict[str, str], rows: Callable[[], Iterable[ScoredRow]]
    ) -> list[str]:
        now = self.record.conditions
        needs: set[str] = set()
        if now.keys() - earlier.keys():
            needs = {need for row in rows() for need in unmet_needs(row)}
        changes = []
        for name, value in now.items():
            condition = self._conditions[name]
            if not condition.must_stay or earlier.get(name) == value:
                continue
            if name not in earlier:
                pattern = condition.asked_for_by
                if pattern is None or not any(re.search(pattern, need) for need in needs):
                    changes.append(f"{name} is new")
            elif condition.stored_as == "text":
                changes.append(f"{name} changed from {earlier[name]} to {value}")
            else:
                changes.append(f"{name} changed{condition.detail}")
        return changes + [f"{name} is gone" for name in earlier if name not in now]


def refusal(path: object, changes: list[str]) -> OutputError:
    listed = "; ".join(changes[:CHANGES_SHOWN])
    if len(changes) > CHANGES_SHOWN:
        listed += f"; and {len(changes) - CHANGES_SHOWN:,} more"
    return OutputError(
        mask(
            f"Cannot resume {path}. Since its rows were made, {listed}. {START_AFRESH} If that "
            "cannot affect a score, give resume_anyway=True (--resume-anyway)."
        )
    )
