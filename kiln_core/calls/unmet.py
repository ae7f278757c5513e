"""Compare what an artifact says it needs with what is installed and granted, and word the gap."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec

from kiln_core.base.words import and_more
from kiln_core.store import Artifact, Project
from kiln_core.store.requirements import ELSEWHERE
from kiln_sandbox import Failure, Grants, installation
from kiln_sandbox.paths import is_below
from kiln_sandbox.refusals import INSTALL_IT


def missing_packages(artifacts: Iterable[Artifact]) -> str:
    """Say which packages these need and lack, with the one command that installs them all."""
    stamp = tuple(installation.stamp())
    wanted: dict[str, str] = {}
    unpublished: dict[str, None] = {}
    users: dict[str, None] = {}
    for artifact in artifacts:
        needs = artifact.needs
        for name in (*needs.packages, *needs.unpublished) if needs else ():
            if needs and not _is_installed(name, stamp):
                users[artifact.key] = None
                if name in needs.packages:
                    wanted.setdefault(name, needs.packages[name])
                else:
                    unpublished[name] = None
    if not users:
        return ""
    who = and_more(list(users), 5)
    lines = [f"Not installed: {', '.join([*wanted, *unpublished])}, needed by {who}."]
    if unpublished:
        lines.append(f"Get {', '.join(unpublished)} from the author, who had it from no index.")
    if wanted:
        python = shlex.quote(sys.executable)
        with_uv = f"uv pip install --compile-bytecode -p {python}"  # The sandbox cannot cache any.
        pip = f"{python} -m pip install" if find_spec("pip") else with_uv
        listed = " ".join(f'"{name}>={version}"' for name, version in sorted(wanted.items()))
        lines.append(f"If you trust the project, run: {pip} {listed}")
    return " ".join(lines)


def with_missing_packages(failure: Failure, artifact: Artifact) -> Failure:
    """Add the command that installs what a failed import was looking for, if that is on record."""
    if "ModuleNotFoundError" not in failure.traceback or not (text := missing_packages([artifact])):
        return failure
    message, traceback = (
        f"{each.replace(INSTALL_IT, '').rstrip()}\n{text}"
        for each in (failure.message, failure.traceback)
    )
    return replace(failure, message=message, traceback=traceback)


@lru_cache(maxsize=1024)
def _is_installed(name: str, installed: tuple[int, ...]) -> bool:
    from importlib import metadata

    is_there = any(True for _ in metadata.distributions(name=name))
    return is_there or bool(installation.current().editable.places_of(name))


def missing_grants(artifact: Artifact, grants: Grants, project: Project | None) -> str:
    """Say which grants an artifact was saved with and lacks, with the command that gives them."""
    if not (flags := " ".join(_missing_flags(artifact, grants, project))):
        return ""
    return (
        f"{artifact.key} was saved with grants that it lacks here. If you trust it, run "
        f"`%kiln_grant {artifact.key} {flags}`, or give a kiln-nb command those flags."
    )


def _missing_flags(artifact: Artifact, grants: Grants, project: Project | None) -> Iterator[str]:
    if (needs := artifact.needs) is None:
        return
    if needs.net and not grants.net:
        yield "--allow-net"
    for flag, paths, granted in (
        ("--allow-read", needs.read, grants.read + grants.write),
        ("--allow-write", needs.write, grants.write),
    ):
        for path in paths:
            if path == ELSEWHERE or project is None:
                yield from [] if granted else [f"{flag} PATH"]
            elif not is_below(place := os.path.abspath(project.folder / path), granted):
                yield f"{flag} {shlex.quote(place)}"
    yield from (f"--env {shlex.quote(name)}" for name in needs.env if name not in grants.env)
