"""Kiln's tasks, with their evals and stored runs. We add to these and never rewrite them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self
from unicodedata import normalize

from pydantic import Field

from kiln_core.store.errors import LoadError, Problem
from kiln_core.store.index import Entry
from kiln_core.store.names import score_key
from kiln_core.store.reading import Document, read_record
from kiln_core.store.record import Record, header
from kiln_core.store.records import Records
from kiln_core.store.score_types import output_scores, scores_in


def new_task(name: str) -> Document:
    instruction = "Holds scorers written in a notebook. Describe the task here."
    return header() | {"name": name, "instruction": instruction, "model_type": "task"}


def new_eval(name: str, scores: Mapping[str, str], default_judge: str) -> Document:
    return header() | {
        "name": name,
        "current_config_id": default_judge,
        "splits": {"test": {"source": "task_run", "filter_id": "all"}},
        "eval_configs_filter_id": "all",
        "output_scores": output_scores(scores),
        "model_type": "eval",
    }


def records_in(folder: Path, stem: str) -> Iterator[tuple[str, Document | LoadError]]:
    """Yield each record's file with its JSON or its error, since runs are too many to keep."""
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if os.path.exists(file := f"{folder}{os.sep}{name}{os.sep}{stem}.kiln"):
            try:
                yield file, read_record(file, stem)
            except LoadError as error:
                yield file, error


class _Parent(Record):
    name: str  # Not ours to judge: older Kiln allowed more.
    description: str | None = None

    def is_called(self, name: str) -> bool:
        return name == self.id or normalize("NFKD", name) == normalize("NFKD", self.name)


class Eval(_Parent):
    kind = stem = "eval"

    scores: dict[str, str]
    current_config_id: str | None = None
    """The id of its default judge."""

    @classmethod
    def from_record(cls, path: Path, document: Document) -> Self:
        return super().from_record(path, document | {"scores": scores_in(path, document)})

    @property
    def score_keys(self) -> dict[str, str]:
        return {score_key(name): type for name, type in self.scores.items()}


@dataclass(frozen=True)
class TaskRun:
    """One stored input and output. `rating` is the overall one; `ratings` are by name."""

    id: str
    input: str
    output: str
    trace: list[Document] | None
    tags: list[str]
    rating: float | None
    ratings: dict[str, float]
    path: Path


class KilnTask(_Parent):
    kind = stem = "task"

    instruction: str = Field(default="", repr=False)
    requirements: list[dict[str, Any]] = Field(default_factory=list, repr=False)

    @property
    def evals(self) -> list[Eval]:
        """The task's evals that can be read."""
        assert self.folder
        return Records(Eval, self.folder / "evals").all()

    def runs(self, problems: list[LoadError] | None = None) -> list[TaskRun]:
        """Return the runs in Kiln's default dataset: not those made by an eval, nor earlier turns.

        A file that does not load raises LoadError, or is added to `problems` if that is given.
        """
        assert self.folder
        runs, continued = [], set()
        for file, document in records_in(self.folder / "runs", "task_run"):
            try:
                if isinstance(document, LoadError):
                    raise document
                continued.add(str(document.get("parent_task_run_id")))
                if document.get("eval_source") is None:
                    runs.append(self._run(Path(file), document))
            except LoadError as error:
                if problems is None:
                    raise
                problems.append(error)
        return [run for run in runs if run.id not in continued]

    def _run(self, path: Path, document: Document) -> TaskRun:
        try:
            output = document["output"]
            texts = document["input"], output["output"]
            rated = output.get("rating") or {}
            rating = None if rated.get("value") is None else float(rated["value"])
            ratings = self._ratings(rated)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise LoadError(path, f"it is not a task run ({error!r}).") from None
        if not all(isinstance(text, str) for text in texts):
            raise LoadError(path, "its input and output must be text.")
        id = str(document.get("id") or path.parent.name)
        trace, tags = document.get("trace"), document.get("tags") or []
        return TaskRun(id, *texts, trace, tags, rating, ratings, path)

    def _ratings(self, rating: Document) -> dict[str, float]:
        names = {item.get("id"): item.get("name") for item in self.requirements}
        values = {}
        for id, given in (rating.get("requirement_ratings") or {}).items():
            name = names.get(id) or id.removeprefix("named::")
            # The oldest files hold a bare number.
            values[name] = given.get("value") if isinstance(given, dict) else given
        return {key: float(value) for key, value in values.items() if value is not None}


class KilnTasks(Records[KilnTask]):
    def __init__(self, folder: Path) -> None:
        super().__init__(KilnTask, folder / "tasks")
        self._evals: dict[str, Records[Eval]] = {}  # Held, so that their indexes stay cached.

    def eval_entries(self) -> list[tuple[Entry, Entry]]:
        tasks = self.index.all()
        return [(task, eval) for task in tasks for eval in self._evals_of(task).index.all()]

    @property
    def problems(self) -> list[Problem]:
        """The tasks and the evals that do not load."""
        of_evals = (self._evals_of(task).problems for task in self.index.all())
        return [*super().problems, *chain.from_iterable(of_evals)]

    def _evals_of(self, task: Entry) -> Records[Eval]:
        if task.folder not in self._evals:
            self._evals[task.folder] = Records(Eval, Path(task.folder, "evals"))
        return self._evals[task.folder]
