"""Turn typed code into a world or a verifier. Cells, forms and scripts all use this."""

import ast
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kiln_core.authoring import Draft, check_names, signature_of
from kiln_core.authoring.advice import files_left_behind
from kiln_core.authoring.drafts import build
from kiln_core.authoring.gathering import StrPath
from kiln_core.authoring.parsing import CodeError, parse
from kiln_core.store import Verifier, World
from kiln_core.store.databases import MAX_SEED_BYTES, read_database
from kiln_core.store.reading import read_code
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.seeds import seed_from_sql, settled
from kiln_core.worlds.world_check import unreachable_endpoints
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

Seed = str | bytes | os.PathLike[str]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
VERIFIER_ARGUMENTS = ("initial_db_path", "final_db_path", "final_answer")


def draft_world(
    runner: "Engine",
    name: str,
    code: str,
    *,
    seed: Seed | None = None,
    timeout: int | None = None,
    files: Iterable[StrPath] | None = None,
    base: World | None = None,
    first_line: int = 1,
    outside: Mapping[str, object] | None = None,
    probe: bool = True,
    cancel: Cancel | None = None,
) -> Draft[World]:
    """Draft a world. With `probe` it is started once, so that its errors show now.

    `seed` is SQL, a database's bytes, or the Path of either. Without one, `base`'s is kept.
    """
    data = (base and base.seed) if seed is None else _seed_bytes(runner, name, seed)
    world = build(World, name, code, (), timeout, base, first_line, files=files, seed=data or None)
    warnings = check_names(world, outside or {}) + files_left_behind(world)
    _refuse_serving(world)
    if probe:
        with Episode(runner, world, cancel=cancel) as episode:
            warnings += map(str, unreachable_endpoints(episode))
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


def _seed_bytes(runner: "Engine", name: str, seed: Seed) -> bytes:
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
    return settled(seed_from_sql(seed), reversed(saved))


def draft_verifier(
    runner: "Engine",
    name: str,
    code: str,
    *,
    world: str,
    task: str | None = None,
    timeout: int | None = None,
    files: Iterable[StrPath] | None = None,
    base: Verifier | None = None,
    first_line: int = 1,
    outside: Mapping[str, object] | None = None,
) -> Draft[Verifier]:
    """Draft a verifier, running no code. The default `task` is `base`'s, or else the docstring."""
    verifier = build(Verifier, name, code, (), timeout, base, first_line, files=files, world=world)
    if task is None:
        is_kept = base and base.task != task_in(base.code)
        task = base.task if base and is_kept else task_in(code)
    verifier.task = task
    try:
        signature_of(code, Verifier.entry_point).bind(**dict.fromkeys(VERIFIER_ARGUMENTS))
    except TypeError as error:
        wanted = f"{Verifier.entry_point}({', '.join(VERIFIER_ARGUMENTS)})"
        raise CodeError(f"A verifier is called as {wanted}: {error}.") from None
    given = verifier.model_copy(update={"code": f"{verifier.code}\nimport json, sqlite3"})
    warnings = check_names(given, outside or {}) + files_left_behind(verifier)
    if not task:
        warnings.append("It has no task to set an agent. Add --task TEXT, or a docstring.")
    return Draft(verifier, warnings)


def task_in(code: str) -> str:
    for node in reversed(parse(code).body):
        if isinstance(node, _FUNCTIONS) and node.name == Verifier.entry_point:
            return ast.get_docstring(node) or ""
    return ""
