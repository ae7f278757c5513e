"""A scorer on one screen: its scores, its code, and a panel to try it in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core import authoring
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeScorer, Eval, KilnTask, score_key
from kiln_nb.widgets.calling_editor import CallingEditor
from kiln_nb.widgets.examples import SCORER_EXAMPLES, scorer_stub
from kiln_nb.widgets.page import Button, FieldError, Notice

if TYPE_CHECKING:
    from kiln_core.authoring import Draft
    from kiln_sandbox.remedies import Remedy


class ScorerForm(CallingEditor):
    template, model, blank_code = "scorer_form.html", CodeScorer, "def score(output): ..."
    defining = ("name", "code", "timeout_seconds", "reuse", "use ", "task name", "eval", "score")
    settings_kept = ("stub", "example")
    examples = tuple(SCORER_EXAMPLES)
    types = (
        ("pass_fail", "Pass or fail"),
        ("pass_fail_critical", "Pass, fail or critical"),
        ("five_star", "Five stars"),
        ("number", "Any number (not in Kiln)"),
        ("label", "A label (not in Kiln)"),
    )

    def prepare(self) -> None:
        super().prepare()
        self.tasks: list[KilnTask] = []
        self._evals: list[tuple[KilnTask, Eval]] = []

    def fill(self, artifact: Any) -> None:
        super().fill(artifact)
        task, eval = (artifact.task, artifact.eval) if artifact else (None, None)
        self.values |= {"task name": task or "", "eval": eval or ""}
        self._set_scores(dict(artifact.scores) if artifact else {"correct": "pass_fail"})

    def reload(self) -> None:
        super().reload()
        self.tasks = list(self.project.tasks) if self.project else []
        self._evals = [(task, eval) for task in self.tasks for eval in task.evals]

    def evals(self) -> list[Eval]:
        """Return the evals of the task that is named, or of any task if none is."""
        name = self.values["task name"].strip()
        return [eval for task, eval in self._evals if not name or task.is_called(name)]

    def edited(self, name: str) -> None:
        super().edited(name)
        if name.startswith("score "):
            self.errors.pop("scores", None)
            self._follow_scores()

    def bring_up(self, field: str) -> bool:
        return super().bring_up(field) or field == "scores"

    def report(self, error: Exception, field: str | None) -> None:
        super().report(error, "task name" if field == "task" else field)

    # Scores

    @property
    def rows(self) -> list[str]:
        return list(self.values["score rows"])

    def scores(self) -> dict[str, str]:
        names = [self.values[f"{row} name"].strip() for row in self.rows]
        if not names or not all(names) or len(set(names)) < len(names):
            raise FieldError("scores", "Give it at least one score, each with a name of its own.")
        return {n: self.values[f"{row} type"] for n, row in zip(names, self.rows, strict=True)}

    def _set_scores(self, scores: dict[str, str]) -> None:
        self.values |= {field: "" for field in self.values if field.startswith("score ")}
        for name, type in scores.items():
            self._add(name, type)
        self._follow_scores()

    def _add(self, name: str, type: str) -> str:
        row = f"score {max((int(row.split()[1]) for row in self.rows), default=0) + 1}"
        self.values |= {"score rows": [*self.rows, row], f"{row} name": name, f"{row} type": type}
        return row

    def _stub(self) -> str:
        keys = {score_key(name): type for name, type in self.scores().items()}
        example = self.values["example"]
        return scorer_stub(keys, SCORER_EXAMPLES[example]) if example else scorer_stub(keys)

    def _follow_scores(self) -> None:
        if self.code in ("", self.values["stub"]):
            with suppress(KilnError):
                self.values["code"] = self.values["stub"] = self._stub()

    def _eval_with_other_scores(self) -> Eval | None:
        named = (eval for eval in self.evals() if eval.is_called(self.values["eval"].strip()))
        with suppress(FieldError):
            keys = {score_key(name): type for name, type in self.scores().items()}
            return next((eval for eval in named if eval.score_keys != keys), None)
        return None

    def _use_scores_of(self, eval: Eval) -> Button:
        def use() -> None:
            self.tell(f"The scores are now those of {eval.name}.", "warn", self.undo_button())
            self._set_scores(eval.scores)

        return Button("Use the eval's scores", use)

    def banners(self) -> Iterator[Notice]:
        eval = self._eval_with_other_scores()
        if eval and not any(base.scope[-1:] == (eval.name,) for base in self.bases):
            text = (
                f"The eval {eval.name} has other scores, which are fixed: {', '.join(eval.scores)}."
            )
            yield Notice(text, "warn", [self._use_scores_of(eval)])
        yield from super().banners()

    def buttons_for(self, remedy: Remedy, artifact: Artifact | None = None) -> list[Button]:
        if remedy.action == "scores":
            return [Button("Add a score", self.on_add_score)]
        if remedy.action != "replace":
            return super().buttons_for(remedy, artifact)
        saved = [base for base in self.bases if base.path]
        move = Button("Move it to a new eval", partial(self.save, saved, replacing=True))
        buttons = [move] if remedy.target else []
        if eval := self._eval_with_other_scores():
            buttons.append(self._use_scores_of(eval))
        return buttons or [Button("Name another eval", partial(setattr, self, "focus", "eval"))]

    def on_add_score(self) -> None:
        self.focus = f"{self._add('', 'pass_fail')} name"

    def on_remove_score(self, row: str) -> None:
        others = [other for other in self.rows if other != row]
        self.values |= {"score rows": others, f"{row} name": "", f"{row} type": ""}
        self._follow_scores()

    def on_example(self, name: str = "") -> None:
        self.values["example"] = name
        self.replace_code(stub := self._stub())
        self.values["stub"] = stub

    def draft(self, code: str) -> Draft[CodeScorer]:
        return authoring.draft_scorer(
            self.session.runner,
            self.typed_name("exact_match"),
            code,
            scores=self.scores(),
            task=self.values["task name"].strip() or None,
            eval=self.values["eval"].strip() or None,
            **self.settings(),
        )
