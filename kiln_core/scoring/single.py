"""Run a scorer on one output."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.calls.results import CallResult, refused_by_kiln
from kiln_core.rows.arguments import BadArgument, checked
from kiln_core.rows.results import Score
from kiln_core.scoring.needs import ARGUMENTS, Needs, needs_of
from kiln_core.scoring.values import OTHER_SCORES, to_scores
from kiln_core.store import SCORE_RANGES, CodeScorer, NotFound
from kiln_sandbox import Cancel, Failure
from kiln_sandbox.printed import OnPrint
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.calls.caller import Stubs
    from kiln_core.calls.engine import Engine


@dataclass(slots=True, repr=False)
class ScoreResult(CallResult):
    """The result of calling a scorer. `scores` is empty after a failure, which is never a zero."""

    scores: dict[str, Score] = field(default_factory=dict)

    def __repr__(self) -> str:
        ending = f"error={self.error!r}" if self.failure else f"scores={self.scores!r}"
        return mask(f"<ScoreResult {self.artifact.key} {ending}>")


def score(
    runner: Engine,
    scorer: CodeScorer | str,
    *,
    reuse: bool | None = None,
    stubs: Stubs | None = None,
    cancel: Cancel | None = None,
    on_print: OnPrint | None = None,
    **given: Any,
) -> ScoreResult:
    """Score `output`, `trace`, `task_input` and `reference_data`. Failures are not raised."""
    scorer = find_scorer(runner, scorer)
    needs = needs_of(scorer.code)
    try:
        arguments = _arguments(needs, given)
    except BadArgument as problem:
        refusal = Failure("arguments", "BadArguments", mask(f"{scorer.key}: {problem}"))
        return ScoreResult(failure=refusal, artifact=scorer, arguments=given)
    reuse = scorer.reuse if reuse is None else reuse
    call = runner.run(
        scorer,
        arguments,
        entry=needs.entry,
        reuse=reuse,
        stubs=stubs,
        cancel=cancel,
        on_print=on_print,
    )
    scores = scores_of(call, scorer.score_keys)
    if call.failure and OTHER_SCORES.advice in call.failure.message:
        call.needed[OTHER_SCORES] = scorer
    return ScoreResult(**{f.name: getattr(call, f.name) for f in fields(call)}, scores=scores)


def _arguments(needs: Needs, given: dict[str, Any]) -> dict[str, Any]:
    if needs.problem:
        raise BadArgument(needs.problem)
    if unknown := given.keys() - set(ARGUMENTS):
        raise BadArgument(
            f"a scorer takes {', '.join(ARGUMENTS)}, and not {min(unknown)}. "
            "Put other values in the dict reference_data."
        )
    wanted = [name for name in ("output", "trace") if name in needs.sent]
    if not any(name in given for name in wanted):
        raise BadArgument(f"there is nothing to score. Give {' or '.join(wanted)}.")
    return {
        name: None if given.get(name) is None else checked(name, given[name]) for name in needs.sent
    }


def scores_of(call: CallResult, types: Mapping[str, str]) -> dict[str, Score]:
    """Return a call's scores. If it returned anything else, make that the call's failure."""
    if call.failure:
        return {}
    try:
        scores, warnings = _read(call.output, call.is_json, tuple(types.items()))
    except (ValueError, RecursionError) as problem:
        call.output, call.failure = None, Failure("result", "BadScore", mask(str(problem)))
        return {}
    call.warnings += warnings
    if call.converted and all(type in SCORE_RANGES for type in types.values()):
        call.warnings.append(refused_by_kiln(call.converted))
    return dict(scores)


@lru_cache(maxsize=256)  # Most scorers return the same few values for every row.
def _read(
    output: str, is_json: bool, types: tuple[tuple[str, str], ...]
) -> tuple[dict[str, Score], list[str]]:
    return to_scores(json.loads(output) if is_json else output, dict(types))


def find_scorer(runner: Engine, scorer: object) -> CodeScorer:
    """Find a scorer that is given as itself, by a draft's or a saved name, or as a bound name."""
    if isinstance(scorer, str):
        if draft := runner.catalog.draft_scorers.get(scorer):
            return draft
        if runner.project is None:
            raise NotFound(f"No project is open, so no scorer is called {scorer!r}.")
        return runner.project.scorers[scorer]
    scorer = getattr(scorer, "artifact", scorer)
    if not isinstance(scorer, CodeScorer):
        raise KilnError(f"Expected a CodeScorer or its name, not {type(scorer).__name__}.")
    return scorer
