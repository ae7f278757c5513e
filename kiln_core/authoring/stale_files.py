"""Find artifacts whose carried files differ from their originals, and save them anew."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.authoring.consequences import listed
from kiln_core.authoring.drafts import described_again
from kiln_core.authoring.gathering import gather, readable_originals
from kiln_core.authoring.saving import save
from kiln_core.authoring.wrappers import refuse_changed_signature
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeTool, Project, SaveResult
from kiln_core.store.carried import CarriedFiles
from kiln_core.store.requirements import ELSEWHERE

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


def originals_of(project: Project | None, artifact: Artifact) -> Path | None:
    """Return the folder from which an artifact's carried files were gathered, or None."""
    if not artifact.files:
        return None
    if artifact.path is None or project is None or artifact.files_from is None:
        return artifact.origin.folder
    if artifact.files_from == ELSEWHERE:
        return Path.cwd()
    return Path(os.path.abspath(project.folder / artifact.files_from))


def changed_files(project: Project | None, artifact: Artifact) -> list[str]:
    """Name the carried files whose originals have changed. A missing original is no change."""
    if (folder := originals_of(project, artifact)) is None:
        return []
    changed = []
    with suppress(KilnError, OSError):
        carried = artifact.carried.contents
        for name, original in readable_originals(carried, folder).items():
            if original is not carried[name] and original.comparable != carried[name].comparable:
                changed.append(name)
    if not changed and any(name not in artifact.files for name in artifact.files_named):
        with suppress(KilnError, OSError):  # A folder may have gained or lost a file.
            changed = sorted(_regathered(artifact, folder).keys() ^ artifact.files.keys())
    return changed


def stale_file_warnings(project: Project | None, artifacts: Iterable[Artifact]) -> list[str]:
    """Warn of each artifact that runs with an older copy of a file than the author now has."""
    return [
        f"{artifact.key} ran with an older {listed(changed)}, which it carries. "
        + ("Save it anew with %kiln_update." if artifact.path else "Define it again.")
        for artifact in artifacts
        if (changed := changed_files(project, artifact))
    ]


def update_files(runner: Engine, name: str | None = None) -> list[SaveResult[Any]]:
    """Save a new version of each artifact, or of the named one, whose carried files are stale.

    Nothing is saved unless every new version could be drafted.
    """
    project = runner.project
    assert project is not None
    drafts = []
    for collection in project.collections:
        for version in collection.listing():
            if version.archived or not version.entry.notes.get("files"):
                continue
            old = collection.by_id(version.id) if name in (None, version.key) else None
            if old and changed_files(project, old):
                drafts.append(_renewed(runner, project, old))
    return [save(runner, draft, replace=True) for draft in drafts]


def _regathered(artifact: Artifact, folder: Path) -> CarriedFiles:
    return gather(artifact.code, artifact.files_named, folder, artifact.carried)


def _renewed(runner: Engine, project: Project, old: Artifact) -> Artifact:
    folder = originals_of(project, old)
    assert folder is not None
    if not folder.resolve().is_relative_to(Path.cwd().resolve()):
        # A project's own files must not be able to choose what is copied into it.
        raise KilnError(
            f"Nothing was updated: {old.key} takes its files from {folder}, which is outside the "
            "working directory. If that is right, go there with %cd and try again."
        )
    new = old.clone(files=_regathered(old, folder))
    refuse_changed_signature(old, new)
    new.origin = replace(new.origin, from_disk=runner.permissions.is_from_disk(old), folder=folder)
    if granted := runner.permissions.granted(old):  # The new files are the user's own.
        runner.grant(new, granted)
    if isinstance(new, CodeTool) and isinstance(old, CodeTool):
        return described_again(runner, new, old)
    return new
