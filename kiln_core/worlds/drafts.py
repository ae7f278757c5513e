"""Turn typed code into a world or a verifier. Cells, forms and scripts all use this."""

import ast
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.authoring import Draft, check_names, signature_of
from kiln_core.authoring.advice import files_left_behind
from kiln_core.authoring.drafts import build
from kiln_core.authoring.gathering import StrPath
from kiln_core.authoring.parsing import CodeError, parse
from kiln_core.base.errors import KilnError
from kiln_core.guest.worlds import ALSO_OFFERED, ALWAYS_OFFERED
from kiln_core.store import Verifier, World
from kiln_core.store.databases import MAX_SEED_BYTES, read_database
from kiln_core.store.reading import read_code
from kiln_core.store.world_tasks import SOLVING, TaskData
from kiln_core.worlds.checking.endpoints import unreachable_endpoints
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.keeping import solved_by
from kiln_core.worlds.seeds import seed_from_sql, settled
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

Seed = str | bytes | os.PathLike[str]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def draft_world(
    runner: "Engine",
    name: str,
    code: str,
    *,
    seed: Seed | None = None,
    now: str | None = None,
    system_prompt: str | None = None,
    ends: Iterable[str] | None = None,
    timeout: int | None = None,
    files: Iterable[StrPath] | None = None,
    base: World | None = None,
    first_line: int = 1,
    outside: Mapping[str, object] | None = None,
    probe: bool = True,
    cancel: Cancel | None = None,
) -> Draft[World]:
    """Draft a world. With `probe` it is started once, so that its errors show now.

    `seed` is SQL, a database's bytes, or the Path of either. Without one, `base`'s is kept,
    and so are its `now`, `system_prompt` and `ends`. An empty value removes any of those three.
    """
    given = {"now": now, "system_prompt": system_prompt, "ends": ends}
    fields: dict[str, Any] = {
        key: getattr(base, key, None) if v is None else v for key, v in given.items()
    }
    fields = {key: value for key, value in fields.items() if value}
    data = (
        (base and base.seed) if seed is None else _seed_bytes(runner, name, seed, fields.get("now"))
    )
    fields |= {"files": files, "seed": data or None}
    world = build(World, name, code, (), timeout, base, first_line, **fields)
    warnings = check_names(world, outside or {}) + files_left_behind(world)
    _refuse_serving(world)
    if probe:
        with Episode(runner, world, cancel=cancel) as episode:
            warnings += map(str, unreachable_endpoints(episode))
        if unknown := [each for each in world.ends if each not in episode.tools_by_name()]:
            warnings.append(f"--ends names {unknown[0]}, which is not one of its tools.")
        if not episode.tools:
            warnings.append("It has no endpoints yet, so an agent would have no tools.")
    return Draft(world, warnings)


def _refuse_serving(world: World) -> None:
    """Refuse a top level that starts a server, which would never return."""
    for node in parse(world.code).body:
        if isinstance(node, ast.Expr) and ast.unparse(node).startswith("uvicorn.run("):
            line = node.lineno + world.origin.first_line - 1
            advice = 'Remove it, or put it under `if __name__ == "__main__":`.'
            raise CodeError(f"Line {line} starts a server, and a world needs none. {advice}", line)


def _seed_bytes(runner: "Engine", name: str, seed: Seed, now: Any) -> bytes:
    if isinstance(seed, os.PathLike):
        path = Path(seed).expanduser().resolve()
        if path.suffix.lower() != ".sql":
            return read_database(path)
        seed = read_code(path, MAX_SEED_BYTES).replace("\r\n", "\n")
    if isinstance(seed, bytes):
        return seed
    if not isinstance(seed, str):
        raise WorldError(f"A seed is SQL, a database's bytes or a Path, not {type(seed).__name__}.")
    saved = runner.project.worlds.versions(name) if runner.project else []
    return settled(seed_from_sql(seed, now), reversed(saved))


def draft_verifier(
    runner: "Engine",
    name: str,
    code: str,
    *,
    world: str,
    task: str | None = None,
    tasks: Iterable[TaskData] | None = None,
    solution: Any = None,
    answer: str | None = None,
    timeout: int | None = None,
    files: Iterable[StrPath] | None = None,
    base: Verifier | None = None,
    first_line: int = 1,
    outside: Mapping[str, object] | None = None,
) -> Draft[Verifier]:
    """Draft a verifier, running none of its code. `solution` is an episode or a list of calls.

    The default task is `base`'s, or else the docstring. A task that is given no solution keeps
    the one that is saved for it, for as long as its text and its setup are the same.
    """
    if tasks is None and task is None:
        tasks = base.tasks if base else None
        is_kept = base and base.task != task_in(base.code)
        task = "" if tasks else base.task if base and is_kept else task_in(code)
    fields: dict[str, Any] = {"files": files, "world": world, "task": task or ""}
    fields["tasks"] = [] if tasks is None else tasks
    verifier = build(Verifier, name, code, (), timeout, base, first_line, **fields)
    _check_parameters(code)
    if isinstance(solution, Episode):
        solved = solved_by(verifier, solution, answer)
        verifier = verifier.changed(**{name: getattr(solved, name) for name in (*SOLVING, "tasks")})
    elif solution is not None or answer is not None:
        verifier = verifier.changed(solution=solution, answer=answer)
    verifier = _with_saved_solutions(verifier, base or _saved(runner, verifier))
    given = verifier.model_copy(update={"code": f"{verifier.code}\nimport json, sqlite3"})
    warnings = check_names(given, outside or {}) + files_left_behind(verifier)
    if not (verifier.task or verifier.tasks):
        warnings.append("It has no task to set an agent. Add --task TEXT, or a docstring.")
    return Draft(verifier, warnings)


def _check_parameters(code: str) -> None:
    signature, offered = signature_of(code, Verifier.entry_point), ALWAYS_OFFERED + ALSO_OFFERED
    try:
        signature.bind(**{name: None for name in offered if name in signature.parameters})
    except TypeError as error:
        raise CodeError(f"A verifier may take any of {', '.join(offered)}: {error}.") from None


def _saved(runner: "Engine", verifier: Verifier) -> Verifier | None:
    with suppress(KilnError):
        return (
            runner.project.verifiers.get(f"{verifier.world}/{verifier.key}")
            if runner.project
            else None
        )
    return None


def _with_saved_solutions(verifier: Verifier, saved: Verifier | None) -> Verifier:
    def identity(task: TaskData) -> tuple[object, ...]:
        return (
            task.get("task"),
            task.get("user"),
            task.get("setup"),
            task["id"] if verifier.tasks else None,
        )

    solved = [task for task in (saved.all_tasks if saved else ()) if "solution" in task]
    known = {identity(task): task for task in solved}

    def kept(task: TaskData) -> TaskData:
        found = known.get(identity(task), {})
        if "solution" in task:  # The same calls, typed again, are expected to do as they did.
            is_same = task["solution"] == found.get("solution")
            found = found | {"answer": None} if is_same else {}
        return {
            key: found[key] for key in SOLVING if key not in task and found.get(key) is not None
        }

    if not known:
        return verifier
    if verifier.tasks:
        tasks = [task | kept(task) for task in verifier.tasks]
        return verifier if tasks == verifier.tasks else verifier.changed(tasks=tasks)
    return verifier.changed(**kept(verifier.find_task()))


def task_in(code: str) -> str:
    """Return the docstring of a verifier's function."""
    for node in reversed(parse(code).body):
        if isinstance(node, _FUNCTIONS) and node.name == Verifier.entry_point:
            return ast.get_docstring(node) or ""
    return ""
