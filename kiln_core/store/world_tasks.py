"""Check a world's clock and a verifier's tasks, and bring them to the form that is stored."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

Call = tuple[str, dict[str, Any]]
"""A tool's name and its arguments."""
TaskData = dict[str, Any]
Effect = dict[str, Any]
"""What one call of a solution did: its name under "call", the tables that it "changes", and
whether it "fails"."""
EFFECTS = "solution_effects"
SOLVING = ("solution", "answer", EFFECTS)
"""The keys of a task that are set when a solution is kept."""
TEXT_KEYS = ("task", "user", "answer", "setup", "system_prompt")
MOST_TASKS = 100_000
MOST_TASK_BYTES = 24 * 2**20
"""All of a verifier's tasks, as compact JSON. Indented, they must still fit a file that we read."""
YEARS = range(1971, 3000)


def checked_now(given: object) -> str | None:
    """Return a moment as ISO 8601 text in UTC. One with no offset is taken to be in UTC already."""
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given.isoformat() if isinstance(given, date) else given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(
            f'{given!r:.60} is not a date and time. Write one like "2026-02-18T12:00:00"'
        ) from None
    if moment.year not in YEARS:
        raise ValueError(f"the year must be from {YEARS[0]} to {YEARS[-1]}, not {moment.year}")
    return (moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment).isoformat()


def timestamp_of(now: str) -> float:
    """Return the Unix time of a moment that `checked_now` gave."""
    return datetime.fromisoformat(now).replace(tzinfo=UTC).timestamp()


def asked_in(task: Mapping[str, Any]) -> str:
    """Return what a task asks for: its text, or else its simulated user's instruction."""
    return str(task.get("task") or task.get("user") or "")


def checked_solution(given: Any) -> list[Call] | None:
    """Return a solution as a list of (name, arguments)."""
    if given is None:
        return None
    return list(map(tuple, json.loads(_json_text(_calls_in(given), "a call"))))


def checked_effects(given: Any) -> list[Effect] | None:
    """Return the record of what each call of a solution did."""
    if given is not None and not (isinstance(given, list) and all(map(_is_effect, given))):
        raise ValueError(
            f'"{EFFECTS}" must be like [{{"call": "lend", "changes": ["loans"]}}], not '
            f"{given!r:.60}. Leave it out, and keep or confirm the solution again"
        )
    return given or None


def _is_effect(given: Any) -> bool:
    match given:
        case {"call": str(), "changes": list(tables)}:
            return all(isinstance(table, str) for table in tables)
    return False


def with_episode_read(task: Mapping[str, Any]) -> TaskData:
    """Return a task whose solution, if that is an episode, is replaced by its calls and effects."""
    episode: Any = task.get("solution")
    if not hasattr(episode, "as_solution"):
        return dict(task)
    kept = episode.as_solution(task.get("answer") or "")
    return {**task, **{key: kept[key] for key in SOLVING if key != "answer" or task.get(key)}}


def _calls_in(given: Any) -> list[Call]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ValueError(
            f'a solution is a list of calls, as in [("lend", {{"book_id": 1}})], not {given!r:.60}'
        )
    calls = []
    for number, call in enumerate(given, 1):
        match call:
            case [str(name), Mapping() as arguments]:
                calls.append((name, dict(arguments)))
            case _:
                raise ValueError(
                    f"call {number} must be a tool's name and a dict of arguments, not {call!r:.60}"
                )
    return calls


def checked_tasks(given: Any) -> list[TaskData]:
    """Return tasks as plain dicts. One with no `id` gets its position, counting from 0."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ValueError(f"it must be a list of dicts, not {type(given).__name__}")
    tasks: dict[str, TaskData] = {}
    for position, each in enumerate(given):
        if position == MOST_TASKS:
            raise ValueError(f"a verifier may have at most {MOST_TASKS:,} tasks")
        if not isinstance(each, Mapping):
            raise ValueError(f"the task at position {position} must be a dict, not {each!r:.60}")
        task = {"id": str(position), **each}
        try:
            task = _checked_task(task)
        except ValueError as error:
            raise _in_task(task, error) from None
        if tasks.setdefault(str(task["id"]), task) is not task:
            raise ValueError(f"two tasks have the id {task['id']!r}")
    return _plain_copies(list(tasks.values()))


def _in_task(task: TaskData, error: ValueError) -> ValueError:
    return ValueError(f"in the task {task['id']!r}, {error}")


def _plain_copies(tasks: list[TaskData]) -> list[TaskData]:
    """Pass the tasks through JSON all at once, which is several times quicker than one by one."""
    try:
        text = _json_text(tasks, "a value")
    except ValueError:
        for task in tasks:
            try:
                _json_text(task, "a value")
            except ValueError as error:
                raise _in_task(task, error) from None
        raise
    if len(text) > MOST_TASK_BYTES:
        raise ValueError(f"they may have {MOST_TASK_BYTES:,} bytes in all. Use several verifiers")
    copies: list[TaskData] = json.loads(text)
    for copy in copies:
        if "solution" in copy:
            copy["solution"] = list(map(tuple, copy["solution"]))
    return copies


def _checked_task(task: TaskData) -> TaskData:
    if isinstance(task["id"], bool) or not isinstance(task["id"], str | int) or task["id"] == "":
        raise ValueError('"id" must be text or a whole number')
    for key in TEXT_KEYS:
        if not isinstance(task.get(key), str | None):
            raise ValueError(f'"{key}" must be text, not {type(task[key]).__name__}')
    if not asked_in(task):
        raise ValueError('there is no "task": the text that the agent is given')
    if task.get("solution") is None:
        return {key: value for key, value in task.items() if key != "solution"}
    task = with_episode_read(task)
    checked_effects(task.get(EFFECTS))
    return task | {"solution": _calls_in(task["solution"])}


def _json_text(value: Any, what: str) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=_json_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not plain JSON ({error})") from None


def _json_value(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays, as a frame's rows hold them.
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def as_lines(items: Sequence[Any]) -> str:
    """Spell each task or call on a line of its own, so that two versions can be compared."""
    import msgspec

    encode = msgspec.json.Encoder(order="sorted").encode
    with suppress(UnicodeEncodeError, TypeError):  # json is slower, and takes more.
        return b"\n".join(msgspec.json.format(encode(item), indent=0) for item in items).decode()
    return "\n".join(json.dumps(item, sort_keys=True, ensure_ascii=False) for item in items)
