"""A scorer on one screen: its scores, its code, and a panel to try it in."""

from __future__ import annotations

from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from kiln_core import authoring
from kiln_core.base.errors import KilnError
from kiln_core.store import CodeScorer, Eval, score_key
from kiln_core.store.names import identifier
from kiln_nb.widgets.editing import Editor
from kiln_nb.widgets.examples import SCORER_EXAMPLES, scorer_stub
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.scorer_run import ScorerRun

if TYPE_CHECKING:
    from kiln_core.authoring import Draft
    from kiln_nb.session import Session


class ScorerForm(Editor):
    template = "scorer_form.html"
    examples = tuple(SCORER_EXAMPLES)
    types = (
        ("pass_fail", "Pass or fail"),
        ("pass_fail_critical", "Pass, fail or critical"),
        ("five_star", "Five stars"),
    )
    run: ScorerRun

    def __init__(
        self, session: Session, scorer: CodeScorer | None = None, copy: bool = False
    ) -> None:
        super().__init__(session, CodeScorer, scorer, copy)
        task, eval = (scorer.task, scorer.eval) if scorer else (None, None)
        self.values |= {"task": task or "", "eval": eval or "", "scores": ""}
        self.run = ScorerRun(self, task)
        self.tab = "code"
        self._numbers = count(1)
        self._example: tuple[str, ...] = ()
        self._set_scores(dict(scorer.scores) if scorer else {"correct": "pass_fail"})

    @property
    def key(self) -> str:
        return identifier(self._name, "scorer") if self._name else ""

    @property
    def _name(self) -> str:
        return str(self.values["name"].strip())

    def reload(self) -> None:
        super().reload()
        self.run.reload()

    def evals(self) -> list[Eval]:
        """Those of the chosen task, or of any."""
        name = self.values["task"].strip()
        tasks = [task for task in self.run.tasks if not name or task.is_called(name)]
        return [eval for task in tasks for eval in task.evals]

    def shows(self, field: str) -> bool:
        if field == "code":
            self.tab = "code"
        return super().shows(field)

    def edited(self, name: str) -> None:
        super().edited(name)
        if name == "eval":
            for eval in self.evals():
                if eval.is_called(self.values["eval"].strip()):
                    self._set_scores(eval.scores)  # An eval's scores are fixed.
        elif name == "task":
            self.run.choose_task(self.values["task"].strip())
        elif name.startswith("score "):
            self.errors.pop("scores", None)
            self._follow_scores()

    def scores(self) -> dict[str, str]:
        names = [self.values[f"{row} name"].strip() for row in self.rows]
        if not names or not all(names) or len(set(names)) < len(names):
            raise FieldError("scores", "Give it at least one score, each with a name of its own.")
        return {n: self.values[f"{row} type"] for n, row in zip(names, self.rows, strict=True)}

    def _set_scores(self, scores: dict[str, str]) -> None:
        self.rows: list[str] = []
        for name, type in scores.items():
            self._add(name, type)
        self._follow_scores()

    def _add(self, name: str, type: str) -> str:
        self.rows.append(row := f"score {next(self._numbers)}")
        self.values |= {f"{row} name": name, f"{row} type": type}
        return row

    def _stub(self) -> str:
        keys = {score_key(name): type for name, type in self.scores().items()}
        return scorer_stub(keys, *self._example)

    def _follow_scores(self) -> None:
        if self.code in ("", self.stub):
            with suppress(KilnError):
                self.values["code"] = self.stub = self._stub()

    def on_add_score(self) -> None:
        self.focus = f"{self._add('', 'pass_fail')} name"

    def on_remove_score(self, row: str) -> None:
        self.rows = [other for other in self.rows if other != row]
        self._follow_scores()

    def on_example(self, name: str = "") -> None:
        self._example = (SCORER_EXAMPLES[name],) if name else ()
        self.replace_code(stub := self._stub())
        self.stub = stub

    def draft(self, code: str) -> Draft[CodeScorer]:
        if not self._name:
            raise FieldError("name", "Give it a name, such as exact_match.")
        return authoring.draft_scorer(
            self.session.runner,
            self._name,
            code,
            scores=self.scores(),
            task=self.values["task"].strip() or None,
            eval=self.values["eval"].strip() or None,
            **self.settings(),
        )
