"""Keep the runs that a scorer's form has started, in the user's state folder."""

from __future__ import annotations

import hashlib
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kiln_core.base.state import state_folder

if TYPE_CHECKING:
    from kiln_core.report import Report

RUNS_KEPT = 20


class ScoringRun(msgspec.Struct):
    """What a list of runs shows of one, and what it takes to continue it."""

    id: str
    #: The form's fields, and whether they name a task and not a file.
    fields: dict[str, Any]
    is_task: bool
    #: The file's whole path, or the task's id.
    source: str
    data: str = ""
    date: str = ""
    version: str = ""
    means: str = ""
    rows: int = 0
    total: int | None = None
    is_finished: bool = False
    #: How many rows a service or the machinery failed, which Continue tries again.
    to_retry: int = 0

    def describe(self, report: Report) -> None:
        """Take the figures from the run's report."""
        rows, scores = report.rows, report.scores
        self.data, self.date, self.total = rows.about.data, rows.about.date, rows.total
        self.version = next(iter(rows.scores.values())).version
        self.rows, self.is_finished = len(rows) + rows.waiting, not rows.interrupted
        self.to_retry = report.errors.by_origin["machinery"]
        means = {
            name: each.spell(each.mean) for name, each in scores.items() if each.type != "label"
        }
        self.means = ", ".join(f"{name} {mean}" for name, mean in means.items())


class ScoringRuns:
    """The last runs of one scorer's name. Each has an output file, and a small one beside it."""

    def __init__(self, project_folder: str, key: str) -> None:
        name = hashlib.sha256(ascii((project_folder, key)).encode()).hexdigest()[:16]
        self._folder = state_folder("runs") / name

    def all(self) -> list[ScoringRun]:
        """List the runs that can be read, newest first."""
        runs = []
        for path in sorted(self._folder.glob("*.json"), reverse=True):
            with suppress(OSError, msgspec.DecodeError, UnicodeError):
                runs.append(msgspec.json.decode(path.read_bytes(), type=ScoringRun))
        return runs

    def new(self, fields: dict[str, Any], is_task: bool, source: str) -> ScoringRun:
        return ScoringRun(str(time.time_ns()), fields, is_task, source)

    def output_of(self, run: ScoringRun) -> Path:
        return self._folder / f"{run.id}.jsonl"

    def before(self, run: ScoringRun) -> ScoringRun | None:
        """Return the last run before this one that finished the same data."""
        same = (each for each in self.all() if each.is_finished and each.data == run.data)
        return next((each for each in same if each.source == run.source and each.id < run.id), None)

    def keep(self, run: ScoringRun) -> None:
        state_folder("runs", self._folder.name)
        draft = self._folder / f"{run.id}.new"
        draft.write_bytes(msgspec.json.encode(run))
        draft.replace(draft.with_suffix(".json"))

    def drop(self, run: ScoringRun) -> None:
        for path in self._folder.glob(f"*{run.id}.*"):
            path.unlink(missing_ok=True)

    def drop_old(self) -> None:
        """Keep the last finished runs, and as many stopped ones, which never push those out."""
        runs = self.all()
        for is_finished in (True, False):
            for run in [each for each in runs if each.is_finished == is_finished][RUNS_KEPT:]:
                self.drop(run)
