"""Work out what a save records besides behaviour: what it needs, and where its files came from."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from kiln_core.authoring.import_statements import imports_of
from kiln_core.base.distributions import SUPPLIED_BY_US, distributions_of
from kiln_core.store import Artifact, Project
from kiln_core.store.artifact import A
from kiln_core.store.requirements import ELSEWHERE, Requirements
from kiln_sandbox import installation
from kiln_sandbox.carried import top_level_names

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


def with_records(runner: Engine, project: Project, artifact: A) -> A:
    """Return the artifact with its needs as they are now, and the place of its files' originals."""
    grants, folder = runner.grants_for(artifact), artifact.origin.folder
    found = [each for module in libraries_of(artifact) for each in _packages(module)]
    read, write = (
        sorted({_recorded(Path(path), project, Path.cwd()) for path in paths})
        for paths in (grants.read, grants.write)
    )
    needs = Requirements(
        packages={name: version for name, version, is_published in found if is_published},
        unpublished=sorted({name for name, _, is_published in found if not is_published}),
        net=grants.net,
        read=read,
        write=write,
        env=list(grants.env),
    )
    if before := artifact.needs:  # Whoever edits it may lack some of what its author had.
        needs = needs.with_grants_of(before)
        if not all(map(_packages, libraries_of(artifact))):
            packages = before.packages | needs.packages
            unpublished = sorted({*before.unpublished, *needs.unpublished})
            needs = needs.model_copy(update={"packages": packages, "unpublished": unpublished})
    files_from = _recorded(folder, project, folder) if folder else artifact.files_from
    return artifact.own_copy(needs=needs, files_from=files_from if artifact.files else None)


def libraries_of(artifact: Artifact) -> list[str]:
    """List the top-level modules that an artifact and its helpers import and need installed."""
    sources = {name: artifact.files[name] for name in artifact.files if name.endswith(".py")}
    sources[""] = artifact.code.encode()
    modules = (m for name, source in sources.items() for m in imports_of(source, name).modules)
    tops = {module.partition(".")[0] for module in modules}
    own = top_level_names(artifact.files)
    return sorted(tops - own - sys.stdlib_module_names - SUPPLIED_BY_US - {""})


def _packages(module: str) -> list[tuple[str, str, bool]]:
    return _installed_packages(module, tuple(installation.stamp()))


@lru_cache(maxsize=1024)
def _installed_packages(module: str, installed: tuple[int, ...]) -> list[tuple[str, str, bool]]:
    """Return the name and version of each package of a module, and whether an index supplied it."""
    names = distributions_of(module, installed)
    if not names and installation.current().editable.places_of(module):
        return [(module.strip("_"), "0", False)]
    found = []
    for package in map(metadata.distribution, names):
        release = re.match(r"\d+(\.\d+)*((a|b|rc)\d+)?", package.version)
        # Conda's packages also name a folder, the one in which they were built.
        is_conda = "conda" in (package.read_text("INSTALLER") or "")
        is_published = is_conda or package.read_text("direct_url.json") is None
        found.append((package.name, release[0] if release else "0", is_published))
    return found


def _recorded(path: Path, project: Project, working: Path) -> str:
    """Spell a path from the project's folder, if that says nothing of the author's machine."""
    home = Path(os.path.abspath(project.folder))
    around = working if home.is_relative_to(working) else home.parent
    if around in (Path.home(), *Path.home().parents) and path != around:
        around = home  # What lies beside a project there has nothing to do with it.
    if not path.is_relative_to(around):
        return ELSEWHERE
    return Path(os.path.relpath(path, home)).as_posix()
