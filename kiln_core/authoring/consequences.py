"""Say in advance what deleting, archiving, renaming or moving an artifact would break."""

from collections.abc import Iterable
from contextlib import suppress

from kiln_core.authoring.renaming import names_as_text
from kiln_core.authoring.saving import callers_of
from kiln_core.base.words import and_more
from kiln_core.store import Artifact, CodeScorer, CodeTool, Project, Verifier, World
from kiln_core.store.index import allowlist_in
from kiln_core.store.tool_ids import parse_tool_id

MOST_NAMED = 20


def listed(names: Iterable[str]) -> str:
    """Join names with commas, and count those past the first twenty."""
    return and_more(list(dict.fromkeys(names)), MOST_NAMED)


def of_deleting(project: Project, artifact: Artifact) -> list[str]:
    """Say what is lost or broken if this version's folder is removed."""
    said, others = [], len(project.collection(artifact.kind).numbers(artifact)) - 1
    if tests := listed(file.name for file in artifact.test_files()):
        said.append(f"Its tests go with it: {tests}.")
    if not others:
        said.append(f"It is the only version, so {artifact.key} leaves the project.")
    elif not artifact.is_archived:
        said.append(
            f"It is the current version, so {artifact.key} leaves the list until you make one of "
            "its archived versions current."
        )
    if callers := _callers(project, artifact):
        said.append(f"These call it, and would break: {callers}.")
    if isinstance(artifact, World) and not others and (verifiers := _verifiers(project, artifact)):
        return [*said, f"Its verifiers go with it: {verifiers}."]
    return said if artifact.is_archived else said + _of_losing_the_name(project, artifact)


def of_archiving(project: Project, artifact: Artifact) -> list[str]:
    """Say what changes for others if this version is hidden from its name."""
    said = _of_losing_the_name(project, artifact)
    if callers := _callers(project, artifact):
        said.append(f"These go on calling this version: {callers}.")
    return said


def of_renaming(project: Project, old: Artifact, new: Artifact) -> list[str]:
    """Say what is affected if `new` takes over from `old` under another name or elsewhere."""
    said = []
    versions = project.tools.versions(old.key) if isinstance(old, CodeTool) else []
    if callers := listed(caller.key for each in versions for caller in callers_of(project, each)):
        said.append(f"These call it as {old.key}, and keep that version until moved: {callers}.")
    if isinstance(old, Verifier):
        said += _of_losing_the_name(project, old)
    if isinstance(old, CodeScorer) and old.scope != new.scope:
        said.append(f"The scores that it has stored stay in the eval {old.eval}.")
    return said


def users_of_server(project: Project, server_id: str) -> list[str]:
    """Return the names of the current artifacts that may call a tool of this MCP server."""
    return [
        version.key
        for collection in project.collections
        for version in collection.listing()
        if not version.archived
        and any(
            parse_tool_id(str(id))[:2] == ("mcp", server_id)
            for id in allowlist_in(version.entry.document)
        )
    ]


def _callers(project: Project, artifact: Artifact) -> str:
    callers = callers_of(project, artifact) if isinstance(artifact, CodeTool) else []
    return listed(caller.key for caller in callers)


def _verifiers(project: Project, world: World) -> str:
    return listed(verifier.key for verifier in project.verifiers.of(world))


def _of_losing_the_name(project: Project, artifact: Artifact) -> list[str]:
    if isinstance(artifact, World) and (verifiers := _verifiers(project, artifact)):
        return [f"Its verifiers would have no world to run in: {verifiers}."]
    if isinstance(artifact, Verifier) and (tests := _tests_naming(project, artifact)):
        return [f"These tests verify with {artifact.key}, and would fail: {listed(tests)}."]
    return []


def _tests_naming(project: Project, verifier: Verifier) -> list[str]:
    found = []
    world = project.worlds.get(verifier.world or "")
    for owner in [world, *project.verifiers.of(world)] if world else ():
        for file in owner.test_files():
            with suppress(OSError):
                if names_as_text(file.read_text("utf-8", "replace"), verifier.key):
                    found.append(f"{owner.key}/{file.name}")
    return found
