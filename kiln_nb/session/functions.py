"""Define a tool or scorer from a Python function, in a notebook or in a script."""

from __future__ import annotations

import atexit
import keyword
import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from kiln_core import Grants, Project, Runner, authoring
from kiln_core.authoring.functions import bring
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeScorer, CodeTool, NotFound
from kiln_nb.session.bound import Bound
from kiln_nb.session.grants import Key, OwnGrants
from kiln_nb.session.session import BOUND, Session
from kiln_sandbox.secrets import mask

Place = str | os.PathLike[str] | Project | None


class ScriptSession:
    """The project, runner and defined names of a script, which has no kernel for a Session."""

    cell_number = 0

    def __init__(self, project: Project | None) -> None:
        self.project = project
        self.runner = Runner(project)
        self.defined: dict[Key, Bound] = {}
        self.own_grants = OwnGrants(self.runner)
        atexit.register(self.runner.close)

    def find(self, name: str, kind: str | None = None) -> Artifact:
        found = self.project.find(name) if self.project else None
        if found is None:
            raise NotFound(f"Nothing is saved under the name {name!r}.")
        return found

    def define(
        self,
        artifact: Artifact,
        save: bool,
        replace: bool,
        warnings: Iterable[str],
        if_free: bool = False,
    ) -> Bound:
        saved = authoring.save(self.runner, artifact, replace) if save else None
        artifact = saved.artifact if saved else artifact
        self.runner.catalog.offer(artifact)
        self.runner.permissions.note(artifact)
        bound = BOUND[artifact.kind](self, artifact.kind, artifact.key, artifact)
        self.defined[artifact.kind, artifact.key], bound.saved = bound, saved
        said = [f"Warning: {artifact.key}: {warning}" for warning in warnings]
        for line in [*said, saved.message] if saved and saved.status != "unchanged" else said:
            print(mask(line), file=sys.stderr)
        return bound


@cache
def _script_session(folder: Path | None) -> ScriptSession:
    return ScriptSession(Project.open(folder, create=True) if folder else None)


def _session(place: Place) -> Session | ScriptSession:
    folder = place.folder if isinstance(place, Project) else place
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return _script_session(Path(folder).expanduser().resolve() if folder else None)
    if "kiln_nb" not in shell.extension_manager.loaded:
        shell.extension_manager.load_extension("kiln_nb")
    session = Session.of(shell)
    if folder and (project := Project.open(folder, create=True)):
        if session.project is None:
            session.open(project, session.runner.grants, session.runner.limits)
        elif session.project.path != project.path:
            raise KilnError(f"Another project is open. Run `%kiln_project {folder}` first.")
    return session


def define_function(
    kind: str,
    function: object,
    *,
    name: str | None = None,
    save: bool = False,
    replace: bool = False,
    uses: Iterable[str | Bound] = (),
    files: Iterable[str | os.PathLike[str]] = (),
    grants: Grants | None = None,
    given: Mapping[str, object] | None = None,
    project: Place = None,
    **options: Any,
) -> Bound:
    """Draft the function under its grants, and perhaps save it."""
    if isinstance(function, Bound):
        raise KilnError(f"{function.key} is a {function.kind} already. Give the function itself.")
    session = _session(project)
    if save and session.project is None:
        raise KilnError("There is no project to save in. Name its folder with project=.")
    if replace and not save:
        raise KilnError("replace=True only means something with save=True.")
    brought = bring(function, (CodeTool if kind == "tool" else CodeScorer).entry_point, given or {})
    name = name or brought.name
    if not name.isidentifier() or keyword.iskeyword(name):
        raise KilnError(f"{name!r} cannot be a Python name. Give another, as in name='word_count'.")
    if kind == "tool":
        options.setdefault("description", brought.description)
    draft: Any = authoring.draft_tool if kind == "tool" else authoring.draft_scorer
    tools = [uses] if isinstance(uses, str | Bound) else uses
    with session.own_grants.on_trial(kind, name, grants or Grants()):
        made = draft(
            session.runner,
            name,
            brought.code,
            uses=[each.key if isinstance(each, Bound) else each for each in tools],
            files=files,
            folder=brought.folder,
            outside=brought.outside,
            **options,
        )
    bound: Bound = session.define(made.artifact, save, replace, made.warnings, if_free=True)
    return bound
