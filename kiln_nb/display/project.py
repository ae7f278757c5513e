"""What %kiln_project says: which project, what is in it, and what its code may do."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kiln_core.base.errors import KilnError
from kiln_core.base.words import and_more
from kiln_core.calls.unmet import missing_grants, missing_packages
from kiln_nb.display.card_builder import CardBuilder
from kiln_nb.display.cards import spell_grants
from kiln_nb.options import LIMITS
from kiln_sandbox import Limits

if TYPE_CHECKING:
    from kiln_core import Project, Runner
    from kiln_core.store.lookup import Version

SHOWN_NAMES = 30
SHOWN_PROBLEMS = 10
MOST_COMPILED = 2_000  # Each version takes most of a millisecond.


def project_card(
    project: Project, runner: Runner, listings: dict[str, list[Version]], taken: list[str]
) -> CardBuilder:
    """Describe the open project. `taken` are the saved names that could not be bound."""
    near = Path.cwd() in project.folder.parents
    facts = {
        "Folder": f".{os.sep}{os.path.relpath(project.folder)}" if near else str(project.folder)
    }
    for kind, listing in listings.items():
        facts[f"{kind.capitalize()}s"] = and_more(
            [v.key for v in listing if not v.archived], SHOWN_NAMES
        )
    usual = Limits()
    facts |= {
        "Sandbox": runner.enforced if runner.confined else "",
        "Granted to all": spell_grants(runner.grants),
        "Limits": ", ".join(
            f"{name} {value:,}"
            for name in LIMITS
            if (value := getattr(runner.limits, name)) != getattr(usual, name)
        ),
        "Trusted": "its files may start servers and call models" if project.trust else "",
    }
    warnings = [] if runner.confined else [runner.enforced]
    if taken:
        warnings.append(
            f"Not bound, because the name is in use: {and_more(taken, SHOWN_NAMES)}. "
            f"`name = %kiln_get {taken[0]}` binds another."
        )
    warnings += _unmet(project, runner, listings)
    read_code = sum(map(len, listings.values())) <= MOST_COMPILED
    problems = [
        problem
        for each in project.collections
        for problem in each.problems_in(listings[each.kind], read_code)
    ]
    for problem in problems[:SHOWN_PROBLEMS]:
        warnings.append(f"{os.path.relpath(problem.path, project.folder)}: {problem.cause}")
    if more := len(problems[SHOWN_PROBLEMS:]):
        warnings.append(f"{more:,} more files have problems. `kiln-nb check` lists them all.")
    state = "created" if project.created else "opened"
    view = CardBuilder(
        project.name, [("project", "muted"), (state, "good")], facts=facts, warnings=warnings
    )
    if not read_code:
        view.notes = [
            f"With over {MOST_COMPILED:,} versions, each is checked when it is first used. "
            "`kiln-nb check` checks them all."
        ]
    return view


def _unmet(project: Project, runner: Runner, listings: dict[str, list[Version]]) -> list[str]:
    """Say what the project's artifacts were saved with, and lack here."""
    needing = []
    for kind, listing in listings.items():
        for version in listing:
            if not version.archived and version.entry.notes.get("needs"):
                with suppress(KilnError):  # It is among the problems.
                    needing.append(version.entry.load(project.collection(kind).model))
    lacking = [missing_grants(each, runner.grants_for(each), project) for each in needing]
    said = list(filter(None, [missing_packages(needing), *lacking]))
    if more := len(said[SHOWN_PROBLEMS:]):
        said[SHOWN_PROBLEMS:] = [f"{more:,} more lack grants. `kiln-nb check` lists them all."]
    return said
