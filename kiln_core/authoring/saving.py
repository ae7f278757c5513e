"""Saving a draft, and moving callers on to a tool's current version."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from kiln_core.errors import KilnError
from kiln_core.store import CODE_TOOL_PREFIX, Artifact, CodeTool, Project, SaveResult

if TYPE_CHECKING:
    from kiln_core import Runner

A = TypeVar("A", bound=Artifact)


def save(runner: Runner, artifact: A, replace: bool = False) -> SaveResult[A]:
    """Save an artifact of any kind in the runner's project, turning the names it uses into ids."""
    collection = _project(runner).collection(artifact.kind)
    return collection.save_version(runner.catalog.pin(artifact), replace)


def callers_of(project: Project, tool: CodeTool) -> list[Artifact]:
    """The current artifacts, other than its own successor, that list this version of a tool."""
    return [
        caller
        for collection in project.collections
        for caller in collection.using(tool.tool_id)
        if not _is_version_of(caller, tool)
    ]


def update_callers(runner: Runner, name: str | None = None) -> list[SaveResult[Any]]:
    """Save a new version of whatever lists a superseded version of `name`, or of any tool.

    That supersedes the callers in turn, so their own callers follow.
    """
    project = _project(runner)
    only = project.tools[name].key if name else None
    callers = _callers(project)
    moved = {
        (caller.id, old.tool_id): current.tool_id
        for caller in callers
        for old, current in runner.catalog.stale(caller)
        if only in (None, old.key) and not _is_version_of(caller, old)
    }
    # Every successor gets its id before any is saved, so that tools may call each other in a ring.
    successors: dict[str, Artifact] = {}
    reached = {id for id, _ in moved}
    while fresh := [caller for caller in callers if caller.id in reached - successors.keys()]:
        successors |= {caller.id: caller.clone() for caller in fresh}
        reached = {caller.id for caller in callers if successors.keys() & _callees(caller, moved)}
    waiting = set(successors)
    results: list[SaveResult[Any]] = []

    def save_after_its_callees(id: str, caller: Artifact) -> None:
        waiting.remove(id)
        for callee in _callees(caller, moved):
            if callee in waiting:
                save_after_its_callees(callee, by_id[callee])
        allowlist = [moved.get((id, entry), entry) for entry in caller.tool_allowlist]
        renamed = {CODE_TOOL_PREFIX + old: CODE_TOOL_PREFIX + a.id for old, a in successors.items()}
        allowlist = list(dict.fromkeys(renamed.get(entry, entry) for entry in allowlist))
        successor = successors[id].changed(tool_allowlist=allowlist)
        results.append(project.collection(caller.kind).save_version(successor, replace=True))
        successors[id] = results[-1].artifact  # An archived version may have matched.

    by_id = {caller.id: caller for caller in callers}
    for id, caller in by_id.items():
        if id in waiting:
            save_after_its_callees(id, caller)
    return results


def _callees(caller: Artifact, moved: dict[tuple[str, str], str]) -> list[str]:
    entries = (moved.get((caller.id, entry), entry) for entry in caller.tool_allowlist)
    return [entry.removeprefix(CODE_TOOL_PREFIX) for entry in entries]


def _callers(project: Project) -> list[Artifact]:
    return [
        each for collection in project.collections for each in collection if each.tool_allowlist
    ]


def _is_version_of(artifact: Artifact, tool: CodeTool) -> bool:
    return (artifact.kind, artifact.key) == (tool.kind, tool.key)


def _project(runner: Runner) -> Project:
    if runner.project is None:
        raise KilnError("There is no project to save in. Open one with `%kiln_project FOLDER`.")
    return runner.project
