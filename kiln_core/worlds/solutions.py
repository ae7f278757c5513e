"""Play a solution again, passing on the ids that the world makes up along the way."""

import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from kiln_core.store import World
from kiln_core.store.world_tasks import EFFECTS, Call, Effect, TaskData
from kiln_core.worlds.changes import Changes, changes_between
from kiln_core.worlds.effects import effect_of, failing
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.steps import Step
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SOLUTION_SEED = 0
"""The random seed under which a solution's arguments hold as they are written."""
LATER_SECONDS = 67
KEPT_BYTES = 64 * 2**20
_MADE_UP = re.compile(r"[\w-]*\d[\w-]*|[\w-]{12,}")


class Playable(Protocol):
    """The part of an episode that a replay uses."""

    runner: "Engine"
    world: World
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
    renaming = Renaming()
    return list(_repeated(episode, earlier, renaming, cancel)), renaming


def _repeated(
    episode: Playable, earlier: Sequence[Step], renaming: Renaming, cancel: Cancel | None
) -> Iterator[Step]:
    for before in earlier:
        step = episode.try_call(before.name, renaming.apply(before.arguments), cancel)
        renaming.learn(before, step)
        yield step


def _with_effects(episode: Playable, playing: Iterable[Step]) -> tuple[list[Step], list[Effect]]:
    """Run an iterator that makes one call at a time, and note what each call does."""
    steps, effects, before = [], [], episode.database()
    for step in playing:
        after = episode.database()
        changes = changes_between(episode.runner, episode.world, before, after)
        steps.append(step)
        effects.append(effect_of(step, changes.tables))
        before = after
    return steps, effects


@dataclass
class Solved:
    """What a solution does. `unsteady` describes the columns that it fills by clock or chance."""

    start: bytes
    steps: list[Step]
    effects: list[Effect]
    database: bytes
    unsteady: dict[str, Any]
    changes: Changes | None = None
    """Its changed rows, once someone has asked for them."""


def solve(
    start: Callable[[int], Playable],
    calls: Sequence[Call],
    unsteady_columns: Callable[[bytes, bytes], dict[str, Any]],
    cancel: Cancel | None,
) -> Solved:
    """Play a solution, and then again a little later and with other luck.

    `start` makes an episode from a random seed.
    """
    with closing(start(SOLUTION_SEED)) as episode:
        first = episode.database()
        steps, effects = _with_effects(episode, (episode.try_call(*c, cancel) for c in calls))
        database = episode.database()
    if calls:
        for seed in (SOLUTION_SEED + 1, SOLUTION_SEED):
            with closing(start(seed)) as episode:
                episode.clock = (episode.clock or 0) + LATER_SECONDS
                if went_alike(steps, play_again(episode, steps, cancel)[0]):
                    later = episode.database()
                    unsteady = {} if later == database else unsteady_columns(database, later)
                    return Solved(first, steps, effects, database, unsteady)
    return Solved(first, steps, effects, database, {})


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


def from_steps(replay: Playable, steps: Sequence[Step], answer: str) -> TaskData:
    """Play the calls that succeeded in `replay`, and return a task's keys for that solution."""
    renaming, succeeded = Renaming(), [step for step in steps if not step.is_error]
    again, effects = _with_effects(replay, _repeated(replay, succeeded, renaming, None))
    for step in again:
        if step.is_error:
            raise WorldError(f"The episode cannot be played again. {failing(step, 'The call')}")
    calls = [(step.name, step.arguments) for step in again]
    return {"solution": calls, "answer": renaming.in_text(answer), EFFECTS: effects}


def went_alike(steps: Sequence[Step], others: Sequence[Step]) -> bool:
    """Return whether the same calls failed in two plays."""
    return [step.is_error for step in steps] == [step.is_error for step in others]
