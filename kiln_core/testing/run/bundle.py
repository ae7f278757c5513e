"""The files that travel into the sandbox with an artifact's tests."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, Project
from kiln_core.store.names import NOTES_FILE
from kiln_core.testing.run.starting import SETTINGS
from kiln_sandbox.loading import padded

MOST_BYTES = 256 * 2**20
MOST_FILES = 10_000


@dataclass
class Bundle:
    """The files of a test run. Paths in `files` start at the project, and in `tests` at `home`."""

    home: str = "artifact"
    files: dict[str, bytes] = field(default_factory=dict)
    tests: list[str] = field(default_factory=list)


def is_test_file(name: str) -> bool:
    return name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))


def own_files(artifact: Artifact) -> Iterator[Path]:
    """Yield the author's files beside a saved artifact: tests, and their helpers and data."""
    carried = {artifact.folder / name for name in artifact.files} if artifact.folder else set()
    ours = {artifact.code_file, f"{artifact.stem}.kiln", NOTES_FILE}
    for folder, below, names in os.walk(artifact.folder) if artifact.folder else ():
        is_top = folder == str(artifact.folder)
        skipped = ("__pycache__", *(artifact.own_files if is_top else ()))
        below[:] = sorted(name for name in below if name not in skipped and name[0] != ".")
        kept = (name for name in names if name[0] != "." and not (is_top and name in ours))
        paths = (Path(folder, name) for name in sorted(kept))
        yield from (path for path in paths if path not in carried)


def artifact_files(artifact: Artifact) -> dict[str, bytes]:
    """Return an artifact's code, numbered as in its cell, and its carried files and their list."""
    files = {artifact.code_file: padded(artifact.code, artifact.origin.first_line).encode()}
    if artifact.files:
        files |= artifact.files
        files[NOTES_FILE] = json.dumps({"files": list(artifact.files)}).encode()
    return files


def has_tests(artifact: Artifact) -> bool:
    return any(is_test_file(path.name) for path in own_files(artifact))


def gather(project: Project | None, artifact: Artifact) -> Bundle:
    """Collect an artifact's files, the conftests above, and the project's helpers and settings."""
    if artifact.folder is None:
        return Bundle()
    is_inside = project is not None and artifact.folder.is_relative_to(project.folder)
    root = project.folder if project and is_inside else artifact.folder.parent
    paths = list(own_files(artifact))
    bundle = Bundle(artifact.folder.relative_to(root).as_posix())
    tests = [path for path in paths if is_test_file(path.name)]
    bundle.tests = [path.relative_to(artifact.folder).as_posix() for path in tests]
    if is_inside:
        above = artifact.folder.parents[: bundle.home.count("/") + 1]
        # A world's conftest is for the world's own tests, and may import it.
        paths += [f / "conftest.py" for f in above if not (f / "world.kiln").exists()]
        paths += [root / name for name in SETTINGS]
        if (root / "conftest.py").exists():
            paths += root.glob("*.py")
    paths = [path for path in dict.fromkeys(paths) if path.is_file()]
    if len(paths) > MOST_FILES or sum(path.stat().st_size for path in paths) > MOST_BYTES:
        raise KilnError(
            f"The tests of {artifact.key} come with over {MOST_FILES:,} files or "
            f"{MOST_BYTES >> 20} MB. Keep large data elsewhere, and grant it with --allow-read."
        )
    real_root = root.resolve()
    for path in paths:
        if not path.resolve().is_relative_to(real_root):
            raise KilnError(
                f"{path} links to a file outside the project, which its tests may not read. "
                "Copy the file in, or remove the link and grant the file with --allow-read."
            )
        bundle.files[path.relative_to(root).as_posix()] = path.read_bytes()
    return bundle
