"""Run tests and show their results, for %%kiln_test and %kiln_test."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from kiln_core import testing
from kiln_core.authoring.parsing import undefined_names
from kiln_core.base.errors import KilnError
from kiln_core.testing import TestRun, TestsFailed
from kiln_core.testing.record.saving import check_save, saved_version
from kiln_core.testing.run.bundle import has_tests
from kiln_nb.display.card_builder import CardBuilder, Tone, show
from kiln_nb.display.tests import view
from kiln_nb.session import Session

_SELECTING = ("-k", "-m", "-x", "--deselect", "--maxfail", "--tb", "--exitfirst")
_NOT_THE_DRAFT = "These ran against the saved version, from which this notebook's code differs."


def run_cell(
    session: Session,
    name: str,
    code: str,
    first_line: int,
    args: Sequence[str] = (),
    *,
    save: bool = False,
    file: str | None = None,
    replace: bool = False,
) -> TestRun:
    """Run a cell's tests, show the result, and raise unless they passed.

    They run in the kernel only if the artifact was typed here too. A cell to be saved runs in the
    sandbox, as its file will, which shows whether it stands alone.
    """
    artifact, runner, names = session.find(name), session.runner, session.shell.user_ns
    drafts = [bound.artifact for bound in session.defined.values()]
    notes = []
    if save:
        saved, file = check_save(runner, artifact, code, file, replace)
        saved = saved.own_copy(origin=artifact.origin)
        run = testing.run_source(runner, saved, code, args, first_line=first_line)
        if run.cases and not run.problem and all(case.outcome != "error" for case in run.cases):
            path = testing.save_tests(runner, saved, code, file, replace)
            where = path.relative_to(session.require_project().folder.parent)
            notes.append(f"Saved {where}{'' if run.ok else ', with its failing tests'}.")
            if saved.is_archived:
                notes.append(f"That version of {saved.key} is archived, so project runs skip it.")
        else:
            notes.append(
                "Nothing was saved: a saved file has to run its tests without the notebook."
            )
    elif runner.permissions.is_from_disk(artifact):
        leaned_on = []
        with suppress(SyntaxError, ValueError):  # pytest reports these.
            leaned_on = [each for each in undefined_names(code) if each in names]
        if leaned_on:
            raise KilnError(
                f"{artifact.key} was read from disk, so its tests run in the sandbox, where the "
                f"notebook's names are out of reach: {', '.join(leaned_on)}. Import or define "
                f"them in this cell, and reach the {artifact.kind} with `import {artifact.kind}`."
            )
        run = testing.run_source(runner, artifact, code, args, first_line=first_line, drafts=drafts)
    else:
        run = testing.run_inline(
            runner, artifact, code, args, names=names, first_line=first_line, drafts=drafts
        )
    show(view(run, notes, with_log=_asks_for_output(args)))
    if not run.ok and not _only_looked(run, args):
        raise TestsFailed([run])
    return run


def run_saved(session: Session, name: str | None, args: Sequence[str], junit: str | None) -> None:
    """Run the saved tests of one artifact (with a world's verifiers), or of the whole project."""
    project, artifacts = session.require_project(), None
    if name:
        artifact = session.find(name)
        is_current = artifact.path and not artifact.is_archived
        saved = artifact if is_current else session.find_saved(name, artifact.kind)
        artifacts = [saved or saved_version(session.runner, artifact)]
        artifacts = project.verifiers.added_to(artifacts)
        if not any(map(has_tests, artifacts)):
            raise KilnError(f"{name} has no saved tests. `%%kiln_test {name} --save` writes some.")
    whole = testing.run_project(session.runner, artifacts, args)
    if junit:
        whole.to_junit(junit)
    if name:
        notes = [] if artifacts and artifact.code == artifacts[0].code else [_NOT_THE_DRAFT]
        for run in whole.runs:
            show(view(run, notes, with_log=_asks_for_output(args)))
    else:
        facts = {
            "/".join((*run.artifact.scope, run.artifact.key)): f"{run.summary}. {run.coverage}"
            for run in whole.runs
        }
        badges: list[tuple[str, Tone]] = [(whole.summary, "good" if whole.ok else "bad")]
        show(
            CardBuilder(project.name, badges, facts=facts, notes=whole.notes, warnings=whole.broken)
        )
        for run in whole.failed[:10]:
            show(view(run))
    if not whole.ok:
        raise TestsFailed(whole.failed or whole.runs, whole.summary)


def _asks_for_output(args: Sequence[str]) -> bool:
    return any(word.startswith("-") and not word.startswith(_SELECTING) for word in args)


def _only_looked(run: TestRun, args: Sequence[str]) -> bool:
    listing = {"--co", "--collect-only", "--fixtures", "--markers", "-h", "--help"}
    return bool(listing & set(args)) and not run.cases and not run.problem
