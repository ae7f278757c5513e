"""Score finished conversations, with the code that scores a dataset's rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

from kiln_core.base.errors import KilnError
from kiln_core.batch import Chunk, Pace
from kiln_core.batch.scheduler import Work
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.added_columns import REWARD, RUN, is_finished, scorer_arguments
from kiln_core.rows.argument_columns import ArgumentColumns
from kiln_core.rows.columns import match_column
from kiln_core.rows.results import ScoreColumn, ScoredRow
from kiln_core.rows.sinks import RedoneInput
from kiln_core.rows.stamps import WENT_WITHOUT, Conditions
from kiln_core.scoring.dataset import chosen_scorers
from kiln_core.scoring.needs import ARGUMENTS, needs_of
from kiln_core.scoring.work import Scoring, name_scorers
from kiln_core.store import CodeScorer
from kiln_sandbox import Cancel

AS_NAMED = ArgumentColumns({name: name for name in ARGUMENTS}, {}, frozenset(), False, False)


@dataclass(frozen=True)
class ConversationScorers:
    """A run's scorers, of which there may be none, and the names of all its scores."""

    scoring: Scoring | None
    columns: dict[str, ScoreColumn]
    kind: str

    @classmethod
    def of(
        cls, runner: Engine, scorers: Any, kind: str, model_name: str, reuse: bool | None = None
    ) -> Self:
        """Find the scorers. `kind` is "worlds", which also have a reward, or "questions"."""
        columns = {REWARD: ScoreColumn("pass_fail", model_name)} if kind == "worlds" else {}
        if scorers is None or scorers in ([], ()):
            return cls(None, columns, kind)
        named = name_scorers(runner, chosen_scorers(runner, scorers))
        scoring = Scoring(named, AS_NAMED, reuse, waits=True)
        if columns.keys() & scoring.scores.keys():
            raise KilnError(f"The verifier's score is called {REWARD}. Give yours another name.")
        return cls(scoring, columns | scoring.scores, kind)

    @property
    def artifacts(self) -> Sequence[CodeScorer]:
        return self.scoring.artifacts if self.scoring else ()

    def cached_as(self, cache_run: str | None) -> Self:
        """Return these scorers as a run of that name in the reply cache. None uses no cache."""
        return replace(self, scoring=self.scoring and replace(self.scoring, cache_run=cache_run))

    def conditions(self) -> Conditions:
        return self.scoring.conditions() if self.scoring else {}

    @contextmanager
    def open(self, runner: Engine) -> Iterator[Callable[[ScoredRow, Cancel], None]]:
        """Give a function that adds the scores to a row, or raises CancelledError."""
        if self.scoring is None:
            yield lambda row, cancel: self._label(row)
            return
        with self.scoring.open(runner) as work:
            yield partial(self._score, work)

    def _label(self, row: ScoredRow) -> None:
        if self.scoring or self.kind != "worlds":
            types = {name: [each.type, each.source] for name, each in self.columns.items()}
            row.outputs = (row.outputs or {}) | {RUN: {"kind": self.kind, "scores": types}}

    def _score(self, work: Work, row: ScoredRow, cancel: Cancel) -> None:
        self._label(row)
        if not is_finished(cells := row.input | (row.outputs or {})):
            return
        arguments = scorer_arguments(cells)
        if isinstance(reference := arguments["reference_data"], dict):
            arguments["reference_data"] = self._as_scorers_spell(reference)
        if (scored := next(iter(work([(row.row, arguments)], cancel)), None)) is None:
            raise CancelledError
        row.scores |= scored.scores
        row.errors += scored.errors
        row.warnings += scored.warnings
        row.printed += scored.printed
        row.used += scored.used
        if scored.usage:
            spent = {f"scorer_{name}": count for name, count in scored.usage.items()}
            row.usage = dict(Counter(row.usage) + Counter(spent))

    def _as_scorers_spell(self, reference: dict[str, Any]) -> dict[str, Any]:
        """Match columns to the keys that the scorers look up, as `score_rows` does."""
        keys = (key for scorer in self.artifacts for key in needs_of(scorer.code).reference_keys)
        matches = {key: match_column(key, list(reference)) for key in keys if key not in reference}
        return reference | {key: reference[name] for key, name in matches.items() if name}


def as_input(earlier: ScoredRow) -> RedoneInput:
    """Turn a finished row back into an input, which `Rescoring` takes."""
    given = RedoneInput(earlier.input)
    given.earlier = earlier
    return given


def only_scoring_failed(earlier: ScoredRow) -> bool:
    """Tell whether a row is redone only because a scorer failed, so its conversation stands."""
    if earlier.errors:
        return all(error.source for error in earlier.errors)
    return any(WENT_WITHOUT in warning for warning in earlier.warnings)


def without_scores(earlier: ScoredRow) -> ScoredRow:
    """Copy a row as it was before its scorers ran. The verifier's reward stays."""
    outputs = {name: value for name, value in (earlier.outputs or {}).items() if name != RUN}
    is_episode = "verdict" in outputs
    usage = {k: v for k, v in (earlier.usage or {}).items() if not k.startswith("scorer_")}
    return ScoredRow(
        earlier.row,
        dict(earlier.input),
        {name: score for name, score in earlier.scores.items() if is_episode and name == REWARD},
        tuple(error for error in earlier.errors if not error.source),
        earlier.printed,
        usage=usage or None,
        outputs=outputs,
    )


@dataclass(frozen=True)
class Rescoring:
    """The job of scoring an earlier run's conversations. It has no model to ask."""

    scorers: ConversationScorers
    settings: object
    variables: ClassVar = ()
    waits: ClassVar = True
    pace: ClassVar = Pace(most_rows=1)

    @property
    def scores(self) -> dict[str, ScoreColumn]:
        return self.scorers.columns

    @property
    def artifacts(self) -> Sequence[CodeScorer]:
        return self.scorers.artifacts

    @contextmanager
    def open(self, runner: Engine) -> Iterator[Work]:
        def work(chunk: Chunk, cancel: Cancel) -> Iterator[ScoredRow]:
            for _, given in chunk:
                assert isinstance(given, RedoneInput) and given.earlier
                row = without_scores(given.earlier)
                try:
                    score(row, cancel)
                except CancelledError:
                    return
                yield row

        with self.scorers.open(runner) as score:
            yield work
