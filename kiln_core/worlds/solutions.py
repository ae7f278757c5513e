"""Play a solution again, passing on the ids that the world makes up along the way."""

import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from kiln_core.store.world_tasks import Call
from kiln_core.worlds.changes import Changes
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.shown import brief
from kiln_core.worlds.steps import Step
from kiln_sandbox import Cancel

SOLUTION_SEED = 0
"""The random seed under which a solution's arguments hold as they are written."""
LATER_SECONDS = 67
KEPT_BYTES = 64 * 2**20
_MADE_UP = re.compile(r"[\w-]*\d[\w-]*|[\w-]{12,}")


class Playable(Protocol):
    """The part of an episode that a replay uses."""

    clock: float | None

    def try_call(self, name: str, arguments: Any, cancel: Cancel | None) -> Step: ...

    def database(self) -> bytes: ...

    def close(self) -> None: ...


class Renaming:
    """A map from the values that a world made up in one play to those of another."""

    def __init__(self) -> None:
        self._new: dict[object, Any] = {}

    def learn(self, before: Step, now: Step) -> None:
        """Compare the replies that the same call got in the two plays."""
        if before.output != now.output and not (before.is_error or now.is_error):
            for old, new in _pairs(before.value, now.value):
                self._new.setdefault(old, new)

    def apply(self, value: Any) -> Any:
        """Return arguments with this play's values in place of the other's."""
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        return value if isinstance(value, bool) else self._new.get(value, value)

    def in_text(self, text: str) -> str:
        """Return an answer with this play's ids in place of the other's."""
        new = {str(old): str(each) for old, each in self._new.items() if len(str(old)) >= 4}
        return _MADE_UP.sub(lambda word: new.get(word[0], word[0]), text)


def _pairs(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from _pairs(old[key], new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old, new, strict=False):
            yield from _pairs(*pair)
    elif old != new and type(old) is type(new) is str:
        yield old, new
        words = _MADE_UP.findall(old), _MADE_UP.findall(new)  # As in "Your code is X81Q."
        yield from (pair for pair in zip(*words, strict=False) if len(pair[0]) >= 4)
    elif old != new and type(old) is type(new) is int and abs(old) >= 100:  # Less may be a count.
        yield old, new


def play(episode: Playable, calls: Sequence[Call], cancel: Cancel | None = None) -> list[Step]:
    """Make each call, whatever becomes of the one before."""
    return [episode.try_call(name, arguments, cancel) for name, arguments in calls]


def play_again(
    episode: Playable, earlier: Sequence[Step], cancel: Cancel | None = None
) -> tuple[list[Step], Renaming]:
    """Repeat the calls of another episode, with this one's made-up ids in place of that one's."""
    steps, renaming = [], Renaming()
    for before in earlier:
        steps.append(episode.try_call(before.name, renaming.apply(before.arguments), cancel))
        renaming.learn(before, steps[-1])
    return steps, renaming


@dataclass
class Solved:
    """What a solution does. `unsteady` names the columns that it fills by clock or by chance."""

    start: bytes
    steps: list[Step]
    database: bytes
    unsteady: dict[str, str]
    changes: Changes | None = None
    """Its changed rows, once someone has asked for them."""

    @property
    def broken_call(self) -> Step | None:
        """The first call that the world could not take, as against one that it turned down."""
        return next((step for step in self.steps if step.is_error and not step.is_refusal), None)


def solve(
    start: Callable[[int], Playable],
    calls: Sequence[Call],
    unsteady_columns: Callable[[bytes, bytes], dict[str, str]],
    cancel: Cancel | None,
) -> Solved:
    """Play a solution, and then again a little later and with other luck.

    `start` makes an episode from a random seed.
    """
    with closing(start(SOLUTION_SEED)) as episode:
        first = episode.database()
        steps, database = play(episode, calls, cancel), episode.database()
    if calls:
        for seed in (SOLUTION_SEED + 1, SOLUTION_SEED):
            with closing(start(seed)) as episode:
                episode.clock = (episode.clock or 0) + LATER_SECONDS
                if went_alike(steps, play_again(episode, steps, cancel)[0]):
                    later = episode.database()
                    unsteady = {} if later == database else unsteady_columns(database, later)
                    return Solved(first, steps, database, unsteady)
    return Solved(first, steps, database, {})


_kept: dict[Hashable, Solved] = {}
_keeping = threading.Lock()


def kept(key: Hashable, find: Callable[[], Solved]) -> Solved:
    """Return what `find` gave for this key lately, or else call it."""
    if (solved := _kept.get(key)) is None:
        solved = find()
        if not any(step.failure for step in solved.steps):  # A crash or a timeout may not recur.
            with _keeping:
                while _kept and sum(2 * len(each.database) for each in _kept.values()) > KEPT_BYTES:
                    del _kept[next(iter(_kept))]
                _kept[key] = solved
    return solved


def from_steps(replay: Playable, steps: Sequence[Step], answer: str) -> tuple[list[Call], str]:
    """Make a solution and its answer from the calls that succeeded, by playing them in `replay`."""
    again, renaming = play_again(replay, [step for step in steps if not step.is_error])
    for step in again:
        if step.is_error:
            raise WorldError(f"The episode cannot be played again. {failing(step, 'The call')}")
    return [(step.name, step.arguments) for step in again], renaming.in_text(answer)


def went_alike(steps: Sequence[Step], others: Sequence[Step]) -> bool:
    """Return whether the same calls failed in two plays."""
    return [step.is_error for step in steps] == [step.is_error for step in others]


def failing(step: Step, subject: str = "The solution's call") -> str:
    """Return a sentence that says how a call failed."""
    return f"{subject} {step.spelled} fails: {brief(str(step.failure or step.output))}"
