"""What else an artifact's results depend on: the tools it calls, its world or its verifiers."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.store.tool_ids import is_tool_id
from kiln_nb.widgets.subject import numbered_from_one

if TYPE_CHECKING:
    from kiln_core.store import Artifact
    from kiln_nb.session import Session


def related_to(session: Session, kind: str, uses: list[str], world: str) -> list[Any]:
    """Return the related artifacts as they are now, leaving out any that is missing or broken."""
    found = _called(session, uses)
    with suppress(KilnError):
        if kind == "world":
            found += verifiers_of(session, world)
        elif world:
            found.append(world_named(session, world))
    return found


def fingerprint(artifact: Artifact) -> object:
    """Return a value that is quick to get, and differs for another version or after a hand edit."""
    return artifact.id, artifact.code, artifact.carried.digest


def world_named(session: Session, key: str) -> Any:
    """Return the notebook's draft of a world, or else its current version."""
    return numbered_from_one(session.draft("world", key) or session.require_project().worlds[key])


def verifiers_of(session: Session, world: str) -> list[Any]:
    """Return a world's current verifiers, with the notebook's drafts in place of saved ones."""
    project = session.project
    saved = project.verifiers.of(world) if project and world in project.worlds else []
    drafts = [each for each in session.drafts() if each.kind == "verifier" and each.world == world]
    return list({each.key: numbered_from_one(each) for each in (*saved, *drafts)}.values())


def _called(session: Session, uses: list[str]) -> list[Any]:
    catalog, found, waiting = session.runner.catalog, dict[str, Any](), list(uses)
    while waiting:
        entry = waiting.pop()
        with suppress(KilnError):
            tool = catalog.code_by_id(entry) if is_tool_id(entry) else catalog.code_tool(entry)
            if tool and tool.id not in found:
                found[tool.id] = tool
                waiting += [*tool.tool_allowlist, *tool.uses]
    return list(found.values())
