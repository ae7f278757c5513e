"""Find which parts of a recorded run repeat, by running it again."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from kiln_core.base.errors import KilnError
from kiln_core.testing.record.literals import Code, call
from kiln_sandbox.pool import new_interpreters

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine
    from kiln_core.store import Artifact
    from kiln_core.worlds import Episode

MOST_REPLAYS = 10
REPLAY_SECONDS = 2
PINNED_REPLAYS = 3
"""How many replays look for what still varies with the clock and seed pinned."""
SET_REPLAYS, SET_REPLAY_SECONDS = 12, 10
"""A set of two strings has the same order in half of all interpreters, so it takes many to tell."""
_SETS = re.compile(r"\b(frozen)?set\b|\{[^{}:]*(,|\bfor\b)[^{}:]*\}|\.keys\(\) *[-&|^]")
ANY = Code("ANY")
_DAY = 86_400
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d|[0-9a-f]{8}-?([0-9a-f]{4}-?){3}[0-9a-f]{12}")
_CLOCK = re.compile(r"\b((utc)?now|today|time|gmtime|localtime|strftime|formatdate)\(|'now'")
_DATED = re.compile(
    r"\d\d:\d\d|\d{1,4}([-/.])\d\d?\1\d{2,4}|20\d\d[01]\d[0-3]\d|[A-Z][a-z]{2,8}( \d\d?,?)? 20\d\d"
)
T = TypeVar("T")
Place = tuple[Any, ...]
"""The place of a value: a step's number, a 0, then the keys that lead to it in the reply."""


class Playthrough(NamedTuple):
    """The results of one playing of an episode. A reply is `[its value]`, or None for an error."""

    replies: list[list[Any] | None]
    rewards: list[float | None]
    counts: Any


def replays(runner: Engine, artifacts: Sequence[Artifact], replay: Callable[[], T]) -> list[T]:
    """Replay several times, since chance can repeat itself, and return the results.

    Code that is granted the network or a write is never replayed, as its effects would be real.
    """
    if _has_real_effects(runner, artifacts):
        return []
    done = _repeat(replay, MOST_REPLAYS, REPLAY_SECONDS)
    codes = (code for each in artifacts for code in (each.code, *each.carried.sources))
    times = SET_REPLAYS if any(map(has_sets, codes)) else 1
    return done + _repeat(new_interpreters()(replay), times, SET_REPLAY_SECONDS)


def _has_real_effects(runner: Engine, artifacts: Sequence[Artifact]) -> bool:
    return any(grants.net or grants.write for grants in map(runner.grants_for, artifacts))


def _repeat(replay: Callable[[], T], most: int, seconds: float) -> list[T]:
    deadline = time.monotonic() + seconds
    done: list[T] = []
    while len(done) < most and time.monotonic() < deadline:
        done.append(replay())
    return done


def has_sets(code: str) -> bool:
    """Tell whether the code seems to make a set, whose order may differ in the next interpreter."""
    return bool(_SETS.search(code))


def common(
    values: Sequence[Any], is_fleeting: Callable[[Any], bool], any_order: bool = False
) -> Any:
    """Return the first value, with ANY wherever the others differ from it.

    A list of which only the order differs becomes an AnyOrder. With `any_order`, so does every
    list of distinct strings.
    """
    first = values[0]
    if isinstance(first, dict | list):
        keys = _keys(first)
        if any(type(value) is not type(first) or _keys(value) != keys for value in values):
            return ANY
        if isinstance(first, list) and (
            _is_shuffled(values) or (any_order and _may_be_a_set(first))
        ):
            return call("AnyOrder", 4, [common([item], is_fleeting) for item in _sorted(first)])
        parts = [common([value[key] for value in values], is_fleeting, any_order) for key in keys]
        return dict(zip(keys, parts, strict=True)) if isinstance(first, dict) else parts
    return ANY if is_fleeting(first) or any(value != first for value in values[1:]) else first


def _sorted(items: list[Any]) -> list[Any]:
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))


def _is_shuffled(lists: Sequence[list[Any]]) -> bool:
    others = [other for other in lists if other != lists[0]]
    return bool(others) and all(_sorted(other) == _sorted(lists[0]) for other in others)


def _may_be_a_set(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items) and len(set(items)) == len(items) > 1


def _keys(value: dict[str, Any] | list[Any]) -> Any:
    return value.keys() if isinstance(value, dict) else range(len(value))


def is_about_now(value: Any) -> bool:
    """Tell whether a value looks like the present time, which may be the same in every replay."""
    if isinstance(value, str):
        return str(date.today()) in value or str(datetime.now(UTC).date()) in value
    return isinstance(value, int | float) and time.time() - _DAY < value < time.time() + _DAY


def may_be_from_the_clock(value: Any, code: str, given: bytes) -> bool:
    """Tell whether a value looks like a date or time that the code read, and was not `given`."""
    is_dated = isinstance(value, str) and bool(_DATED.search(value)) and value not in code
    is_suspect = is_about_now(value) or (is_dated and bool(_CLOCK.search(code)))
    return is_suspect and str(value).encode(errors="replace") not in given


def is_stamp(value: Any) -> bool:
    """Tell whether a value looks like a time or an id that a world made up for a row."""
    return is_about_now(value) or (isinstance(value, str) and bool(_STAMP.search(value)))


def pinned(episode: Episode) -> Episode | None:
    """Play an episode again with its clock and random numbers pinned, unless its effects are real.

    If it had no random seed, this finds one under which its calls and verdicts go as they did.
    """
    from kiln_core.worlds.effects import failing
    from kiln_core.worlds.solutions import Renaming

    if _has_real_effects(episode.runner, [episode.world, *(v.verifier for v in episode.verdicts)]):
        return None
    now = episode.now or datetime.fromtimestamp(episode.started_at, UTC)
    for seed in range(MOST_REPLAYS) if episode.random_seed is None else [episode.random_seed]:
        renaming = Renaming()
        with episode.again(seed, now=now) as again:
            for number in range(len(episode.steps) + 1):
                for each in episode.verdicts:
                    if each.after_steps == number:
                        answer = renaming.in_text(each.final_answer)
                        again.verify(each.verifier, answer, task=each.task)
                for step in episode.steps[number : number + 1]:
                    renaming.learn(step, again.try_call(step.name, renaming.apply(step.arguments)))
        pairs = list(zip(episode.steps, again.steps, strict=True))
        failed = [new for old, new in pairs if new.is_error and not old.is_error]
        if not failed and [v.reward for v in again.verdicts] == [
            v.reward for v in episode.verdicts
        ]:
            break
    if failed:
        raise KilnError(f"The episode cannot be played again. {failing(failed[0], 'The call')}")
    return again


class EpisodeReplays:
    """An episode and its replays, as `plays`. Each replay passes on the ids that it made up."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self.plays = [_play_of(episode)]
        self._places: dict[str, Place] = {}
        for number, reply in enumerate(self.plays[0].replies):
            for place, value in _leaves(reply, (number,)):
                self._places.setdefault(repr(value), place)
        artifacts = [episode.world, *(verdict.verifier for verdict in episode.verdicts)]
        if not _has_real_effects(episode.runner, artifacts):
            self.plays += _repeat(self._replay, PINNED_REPLAYS, REPLAY_SECONDS)

    def arguments(self, number: int, spell: Callable[[Place], Any]) -> dict[str, Any]:
        """Return a step's arguments, with `spell(place)` for each that an earlier reply made up."""

        def linked(value: Any, place: Place) -> Any:
            found = [_at(play.replies, place) for play in self.plays]
            return spell(place) if None not in found and common(found, is_stamp) is ANY else value

        arguments: dict[str, Any] = self._swapped(
            self._episode.steps[number].arguments, number, linked
        )
        return arguments

    def _swapped(self, value: Any, number: int, swap: Callable[[Any, Place], Any]) -> Any:
        if isinstance(value, dict):
            return {key: self._swapped(item, number, swap) for key, item in value.items()}
        if isinstance(value, list):
            return [self._swapped(item, number, swap) for item in value]
        place = self._places.get(repr(value))
        return swap(value, place) if place and place[0] < number else value

    def _replay(self) -> Playthrough:
        first = self._episode
        replies: list[list[Any] | None] = []

        def this_time(value: Any, place: Place) -> Any:
            return value if (found := _at(replies, place)) is None else found

        with first.again(first.random_seed) as episode:
            for number in range(len(first.steps) + 1):
                for verdict in first.verdicts:
                    if verdict.after_steps == number:
                        episode.verify(verdict.verifier, verdict.final_answer, task=verdict.task)
                for step in first.steps[number : number + 1]:
                    arguments = self._swapped(step.arguments, number, this_time)
                    again = episode.try_call(step.name, arguments)
                    replies.append(None if again.is_error else [again.value])
            return _play_of(episode)


def _play_of(episode: Episode) -> Playthrough:
    return Playthrough(
        [None if step.is_error else [step.value] for step in episode.steps],
        [None if verdict.failure else verdict.reward for verdict in episode.verdicts],
        episode.changes().counts,
    )


def _leaves(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, dict | list):
        for key in _keys(value):
            yield from _leaves(value[key], (*place, key))
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield place, value


def _at(value: Any, place: Place) -> Any:
    try:
        for key in place:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
