"""Saving a draft, and moving callers on to a tool's current version."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeTool, Project, SaveResult
from kiln_core.store.artifact import A

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


def save(runner: Engine, artifact: A, replace: bool = False) -> SaveResult[A]:
    """Save an artifact of any kind in the runner's project, turning the names it uses into ids."""
    collection = _project(runner).collection(artifact.kind)
    return collection.save_version(runner.catalog.pin(artifact), replace)


def callers_of(project: Project, tool: CodeTool) -> list[Artifact]:
    """The current artifacts, other than its own successor, that list this version of a tool."""
    return [
        caller
        for collection in project.collections
        for caller in collection.using(tool.tool_id)
        if (caller.kind, caller.key) != (tool.kind, tool.key)
    ]


def update_callers(runner: Engine, name: str | None = None) -> list[SaveResult[Any]]:
    """Save a new version of whatever lists a superseded version of `name`, or of any tool.

    That supersedes the callers in turn, so their own callers follow.
    """
    project = _project(runner)
    callers, current = _out_of_date(project, project.tools[name].key if name else None)
    # Every successor gets its id before any is saved, so that tools may call each other in a ring.
    successors = {id: caller.clone() for id, caller in callers.items()}
    lists = {
        id: [_moved(entry, id, current) for entry in caller.tool_allowlist]
        for id, caller in callers.items()
    }
    results = []
    for id in _callees_first(lists):
        renewed = (_id_of(successors[e]) if e in successors else e for e in lists[id])
        successor = successors[id].changed(tool_allowlist=list(dict.fromkeys(renewed)))
        results.append(project.collection(successor.kind).save_version(successor, replace=True))
        successors[id] = results[-1].artifact  # An archived version may have matched.
    return results


def _out_of_date(project: Project, key: str | None) -> tuple[dict[str, Artifact], dict[str, str]]:
    """The callers that need a new version, and each superseded tool's current one, by tool id."""
    for collection in project.scorers, project.worlds, project.verifiers:
        collection.listing()  # So that `using` knows of allowlists that were edited by hand.
    waiting: list[CodeTool] = []
    current = {}
    for version in project.tools.listing():
        if version.archived and key in (None, version.key):
            with suppress(KilnError):  # `check` reports one that is broken.
                if (old := project.tools.by_id(version.id)) and (new := project.tools.current(old)):
                    current[old.tool_id] = new.tool_id
                    waiting.append(old)
    callers = {}
    while waiting:
        for caller in callers_of(project, waiting.pop()):
            if _id_of(caller) not in callers:
                callers[_id_of(caller)] = caller
                waiting += [caller] if isinstance(caller, CodeTool) else []
    return callers, current


def _moved(entry: str, caller: str, current: dict[str, str]) -> str:
    """A tool may list an old version of itself, and keeps it."""
    return entry if current.get(entry) in (None, caller) else current[entry]


def _id_of(artifact: Artifact) -> str:
    return artifact.tool_id if isinstance(artifact, CodeTool) else f"{artifact.kind}::{artifact.id}"


def _callees_first(lists: dict[str, list[str]]) -> list[str]:
    """The keys, each after those that it lists. A ring is broken at any point."""
    unseen, path, order = dict(lists), [], []
    for start in lists:
        path += [start] if unseen.pop(start, None) is not None else []
        while path:
            if callee := next((entry for entry in lists[path[-1]] if entry in unseen), None):
                del unseen[callee]
                path.append(callee)
            else:
                order.append(path.pop())
    return order


def _project(runner: Engine) -> Project:
    if runner.project is None:
        raise KilnError("There is no project to save in. Open one with `%kiln_project FOLDER`.")
    return runner.project
