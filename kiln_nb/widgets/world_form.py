"""The forms of a world and of a verifier: a few settings, the code, and an episode to try it in."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.authoring import CodeError
from kiln_core.base.errors import KilnError
from kiln_core.store import InvalidArtifact, Verifier, World
from kiln_core.store.world_tasks import checked_now
from kiln_nb.widgets.editing import Editor
from kiln_nb.widgets.examples import SEED_STUB, VERIFIER_STUB, WORLD_STUB
from kiln_nb.widgets.page import FieldError

if TYPE_CHECKING:
    from kiln_core.authoring import Draft
    from kiln_sandbox import Cancel


class WorldForm(Editor):
    template, model, blank_code = "world_form.html", World, "app = None"
    defining = ("name", "code", "timeout_seconds", "seed", "now")

    @property
    def world_key(self) -> str:
        return self.bases[0].key if self.bases else self.key

    def fill(self, artifact: Any) -> None:
        super().fill(artifact)
        self.values |= {"seed": "", "seed file": "", "now": getattr(artifact, "now", None) or ""}
        if artifact is None:
            self.values |= {"code": WORLD_STUB, "seed": SEED_STUB}

    def fill_merged(self, artifact: Any) -> None:
        super().fill(artifact)  # A seed that was typed stays.

    def draft(self, code: str) -> Draft[World]:
        from kiln_core.worlds import draft_world

        name = self.typed_name("library")
        sql, file = self.values["seed"], self.values["seed file"].strip()
        if sql.strip() and file:
            raise FieldError("seed file", "Give the seed as SQL or as a file, not both.")
        seed, runner = Path(file) if file else sql if sql.strip() else None, self.session.runner
        try:
            now = checked_now(self.values["now"].strip() or None) or ""
        except ValueError as error:
            raise FieldError("now", f"{error}.") from None
        try:
            return draft_world(
                runner, name, code, seed=seed, now=now, probe=False, **self.settings()
            )
        except (CodeError, InvalidArtifact, FieldError):
            raise
        except KilnError as error:
            raise FieldError("seed file" if file else "seed", str(error)) from None

    def try_loading(self, artifact: Any, cancel: Cancel) -> None:
        from kiln_core.worlds import Episode

        Episode(self.session.runner, artifact, cancel=cancel).close()


class VerifierForm(Editor):
    template, model, blank_code = "world_form.html", Verifier, VERIFIER_STUB
    defining = ("name", "code", "timeout_seconds", "its world", "task", "solutions")

    @property
    def world_key(self) -> str:
        return str(self.values["its world"])

    def worlds(self) -> list[tuple[str, str]]:
        """Return the worlds that it could verify, as the options of a list."""
        return [(key, key) for key in sorted({*self._worlds, self.world_key} - {""})]

    def prepare(self) -> None:
        project = self.session.project
        drafts = [draft.key for draft in self.session.drafts() if draft.kind == "world"]
        self._worlds = [*drafts, *(project.worlds.keys() if project else ())]

    def reload(self) -> None:
        self.prepare()
        super().reload()

    def fill(self, artifact: Any) -> None:
        super().fill(artifact)
        self.values["solutions"] = ""  # JSON, by task id, of those kept since the last save.
        if artifact:
            self.values |= {"its world": artifact.world or "", "task": artifact.task}
        else:
            world = next(iter(self._worlds), "")
            self.values |= {"its world": world, "task": "", "code": VERIFIER_STUB}

    def edited(self, name: str) -> None:
        super().edited(name)
        if name == "its world":
            self.find_related()

    def draft(self, code: str) -> Draft[Verifier]:
        from kiln_core.worlds import draft_verifier
        from kiln_core.worlds.keeping import with_solutions

        name = self.typed_name("lends_a_book")
        if not self.world_key:
            raise FieldError("its world", "Make a world first, for it to verify.")
        task = None if self.origin and self.origin.tasks else self.values["task"]
        if task is not None and not task.strip():
            raise FieldError("task", "Say what the agent is asked to do.")
        given = {"world": self.world_key, "task": task, **self.settings()}
        made = draft_verifier(self.session.runner, name, code, **given)
        kept = json.loads(self.values["solutions"] or "{}")
        found = {id or made.artifact.key: solution for id, solution in kept.items()}
        return replace(made, artifact=with_solutions(made.artifact, found)) if found else made

    def try_loading(self, artifact: Any, cancel: Cancel) -> None:
        """Run nothing, as under a cell: a verifier's top level may need its databases."""
