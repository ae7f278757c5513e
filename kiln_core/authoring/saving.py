"""Save a draft, and move callers on to a tool's current version."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kiln_core.authoring.provenance import with_records
from kiln_core.authoring.renaming import names_as_text, with_tools_renamed
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeTool, Project, SaveResult
from kiln_core.store.artifact import A
from kiln_core.store.reading import read_code

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


def save(
    runner: Engine,
    artifact: A,
    replace: bool = False,
    *,
    over: Sequence[A] | None = None,
    files: Mapping[str, str] | None = None,
) -> SaveResult[A]:
    """Save an artifact of any kind in the runner's project, turning the names it uses into ids.

    The options are those of `Collection.save_version`.
    """
    project = _project(runner)
    complete = with_records(runner, project, runner.catalog.pin(artifact))
    return project.collection(artifact.kind).save_version(complete, replace, over=over, files=files)


def callers_of(project: Project, tool: CodeTool) -> list[Artifact]:
    """Return the current artifacts that list this version of a tool, except its own successor."""
    return [
        caller
        for collection in project.collections
        for caller in collection.using(tool.tool_id)
        if (caller.kind, caller.key) != (tool.kind, tool.key)
    ]


def update_callers(runner: Engine, name: str | None = None) -> list[SaveResult[Any]]:
    """Save a new version of whatever lists a superseded version of `name`, or of any tool.

    That supersedes the callers in turn, so their own callers follow. Where a tool has been
    renamed, so are the calls in its callers' code and the stubs in their tests.
    """
    project = _project(runner)
    callers, current, renamed = _out_of_date(project, project.tools[name] if name else None)
    names = {
        id: dict(renamed[e] for e in c.tool_allowlist if e in renamed) for id, c in callers.items()
    }
    # Every successor gets its id before any is saved, so that tools may call each other in a ring.
    successors = {
        id: caller.clone(code=_renamed_code(caller, names[id])) for id, caller in callers.items()
    }
    lists = {
        id: [_moved(entry, id, current) for entry in caller.tool_allowlist]
        for id, caller in callers.items()
    }
    results = []
    for id in _callees_first(lists):
        renewed = (_id_of(successors[e]) if e in successors else e for e in lists[id])
        successor = successors[id].changed(tool_allowlist=list(dict.fromkeys(renewed)))
        tests = _renamed_tests(callers[id], names[id])
        collection = project.collection(successor.kind)
        results.append(collection.save_version(successor, replace=True, files=tests))
        successors[id] = results[-1].artifact  # An archived version may have matched.
    return results


def _renamed_code(caller: Artifact, names: dict[str, str]) -> str:
    code = with_tools_renamed(caller.code, names) if names else caller.code
    for old in names:
        if "getattr" in code and names_as_text(code, old):
            raise KilnError(
                f"No caller was moved: {caller.key} seems to look {old} up by a string, which "
                f"cannot be renamed safely. Edit {caller.key} to call {names[old]}, then try again."
            )
    return code


def _renamed_tests(caller: Artifact, names: dict[str, str]) -> dict[str, str]:
    files = caller.test_files() if names else []
    texts = {file.name: read_code(file, caller.max_code_bytes * 256) for file in files}
    return {name: with_tools_renamed(text, names) for name, text in texts.items()}


def _out_of_date(
    project: Project, tool: CodeTool | None
) -> tuple[dict[str, Artifact], dict[str, str], dict[str, tuple[str, str]]]:
    """Find the callers that need a new version, because of this tool or of any.

    Also return, by the id of each superseded tool, its current id, and both names if they differ.
    """
    for collection in project.scorers, project.worlds, project.verifiers:
        collection.listing()  # So that `using` knows of allowlists that were edited by hand.
    waiting: list[CodeTool] = []
    current, renamed = {}, {}
    wanted = project.tools.numbers(tool) if tool else None
    for version in project.tools.listing():
        if version.archived and (wanted is None or version.id in wanted):
            with suppress(KilnError):  # `check` reports one that is broken.
                if (old := project.tools.by_id(version.id)) and (new := project.tools.current(old)):
                    current[old.tool_id] = new.tool_id
                    waiting.append(old)
                    if old.key != new.key:
                        renamed[old.tool_id] = old.key, new.key
    callers = {}
    while waiting:
        for caller in callers_of(project, waiting.pop()):
            if _id_of(caller) not in callers:
                callers[_id_of(caller)] = caller
                waiting += [caller] if isinstance(caller, CodeTool) else []
    return callers, current, renamed


def _moved(entry: str, caller: str, current: dict[str, str]) -> str:
    """Return the current id for an allowlist entry, unless it is the caller's own old version."""
    return entry if current.get(entry) in (None, caller) else current[entry]


def _id_of(artifact: Artifact) -> str:
    return artifact.tool_id if isinstance(artifact, CodeTool) else f"{artifact.kind}::{artifact.id}"


def _callees_first(lists: dict[str, list[str]]) -> list[str]:
    """Order the keys so that each comes after those that it lists. A ring is broken anywhere."""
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
