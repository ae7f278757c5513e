"""Write a finished call, a scored row or an episode as a pytest function."""

from __future__ import annotations

import builtins
import json
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kiln_core.authoring.parsing import undefined_names
from kiln_core.base.errors import KilnError
from kiln_core.base.faults import fault_of
from kiln_core.base.masking import masked
from kiln_core.store import SCORE_RANGES, CodeScorer, CodeTool, score_key
from kiln_core.testing.plugin.stubs import FakeToolBridge
from kiln_core.testing.record.literals import Code, call, literal
from kiln_core.testing.record.replaying import (
    ANY,
    EpisodeReplays,
    Place,
    common,
    has_sets,
    is_stamp,
    may_be_from_the_clock,
    pinned,
    replays,
)
from kiln_sandbox.surface import EXCEPTIONS

if TYPE_CHECKING:
    from kiln_core.calls.results import CallResult
    from kiln_core.report.rows import Row
    from kiln_core.rows.results import Score
    from kiln_core.runner import Runner
    from kiln_core.worlds import Episode, WorldFinding

MOST_CHARS = 1_000_000
_LOOSENED = "# ANY stands for what comes from the clock, or differed when this was run again."


def from_call(result: CallResult, name: str | None = None, *, runner: Runner | None = None) -> str:
    """Write a test that repeats a tool's or a scorer's call, with its nested calls stubbed.

    With a `runner` the call is made again, stubbed, and only what repeats is asserted.
    """
    failure = result.failure
    if failure and fault_of(failure).is_outside:
        raise KilnError(f"That call did not finish ({failure}), so there is nothing to keep.")
    _require_small(result.output or "")
    arguments, code = (
        _given(result),
        "\n".join([result.artifact.code, *result.artifact.carried.sources]),
    )
    given = str([arguments, [nested.output for nested in result.tool_calls]]).encode()
    if failure is None:
        value = _value(result)
        # NaN equals nothing, and what the sandbox refused would be allowed outside it.
        if "NaN" in json.dumps(value) or result.refusals:
            checks = [_equal(call("kiln_run", **arguments) + ".output", result.output)]
        else:
            again = []
            if runner:
                again = replays(runner, [result.artifact], lambda: _stubbed_again(runner, result))
            values = [_value(each) for each in (result, *again) if each.failure is None]
            value = common(
                values,
                lambda part: bool(runner) and may_be_from_the_clock(part, code, given),
                any_order=not again and has_sets(code),
            )
            checks = [f"result = {call('kiln_call', **arguments)}", _equal("result", value)]
    elif failure.kind == "exception" and (raised := _nameable(failure.type)):
        checks = [
            f"with pytest.raises({raised}) as caught:",
            f"    {call('kiln_call', 8, **arguments)}",
            _equal("str(caught.value)", failure.message),
        ]
    else:
        checks = [
            f"result = {call('kiln_run', **arguments)}",
            _equal("result.failure.type", failure.type),
        ]
    hint = _words(arguments) + ("_fails" if failure else "")
    return _function(name or f"{result.artifact.key}_{hint}", _stubs(result), checks)


def from_row(
    runner: Runner,
    scorer: CodeScorer,
    row: Row,
    expected: Mapping[str, Score] | Score = None,
    name: str | None = None,
) -> str:
    """Write a test that a report's row gets the `expected` scores, or else the ones that it got.

    The row is scored once more, to record its nested calls.
    """
    result, types = runner.score(scorer, **row.arguments), scorer.score_keys
    if expected is None:
        if result.failure:
            raise KilnError(
                f"Row {row.number} has no score to keep: {result.failure.type}: "
                f"{result.failure.message}\nGive the score that it should have had, as in "
                f"--expect {next(iter(types))}=1."
            )
        expected = result.scores
    elif not isinstance(expected, Mapping):
        if len(types) > 1:
            raise KilnError(f"Name the score, as in {next(iter(types))}={expected}.")
        expected = dict.fromkeys(types, expected)
    checks = [f"scores = {call('kiln_call', **_given(result))}"]
    for given, score in expected.items():
        if (key := score_key(given)) not in types:
            raise KilnError(f"{scorer.key} has no score {given!r}. It has {', '.join(types)}.")
        checks.append(_equal(f"scores[{literal(key)}]", _expected(key, types[key], score)))
    # Putting the scorer right may well change what it calls, so the calls are not verified.
    return _function(name or f"{scorer.key}_row_{row.number}", _stubs(result), checks, verify=False)


def _expected(key: str, type: str, score: Score) -> Any:
    """Return what a test should compare a score with, or refuse a value that it cannot have."""
    if score is None:
        return None
    if type == "label":
        return score if isinstance(score, str) else f"{score:g}"
    low, high = SCORE_RANGES.get(type, (-math.inf, math.inf))
    if isinstance(score, str) or not (math.isfinite(score) and low <= score <= high):
        raise KilnError(f"{key} runs from {low:g} to {high:g}, so it cannot be {score}.")
    return float(score) if score == math.floor(score) else Code(f"pytest.approx({score})")


def from_episode(episode: Episode, name: str | None = None) -> str:
    """Write a test, for the episode's world, that repeats its calls and expects its verdicts.

    The test pins the clock and the random numbers. The episode is played again under those pins,
    and only what repeats is asserted.
    """
    if not episode.steps and all(verdict.failure for verdict in episode.verdicts):
        raise KilnError(
            "This episode has no calls and no verdicts yet, so there is nothing to keep."
        )
    again = pinned(episode)
    episode = again or episode
    replayed = EpisodeReplays(episode)
    plays, names = replayed.plays, dict[int, str]()

    known = episode.initial + str([step.arguments for step in episode.steps]).encode()

    def is_fleeting(value: Any) -> bool:
        return not again and (
            is_stamp(value) or may_be_from_the_clock(value, episode.world.code, known)
        )

    def earlier(place: Place) -> Code:
        number, _, *keys = place
        names[number] = f"reply_{number + 1}"
        return Code(names[number] + "".join(f"[{literal(key)}]" for key in keys))

    def verdicts_after(steps: int) -> list[str]:
        lines = []
        for index, verdict in enumerate(episode.verdicts):
            rewards = [play.rewards[index] for play in plays]
            if verdict.after_steps == steps and None not in rewards:
                answer = {"final_answer": verdict.final_answer} if verdict.final_answer else {}
                task = {"task": verdict.task["id"]} if verdict.verifier.tasks else {}
                verify = call("kiln_episode.verify", 4, verdict.verifier.key, **answer, **task)
                lines.append(_equal(verify, common(rewards, is_stamp)))
        return lines

    given = [replayed.arguments(number, earlier) for number in range(len(episode.steps))]
    start = {"now": episode.now, "random_seed": episode.random_seed, "setup": episode.setup or None}
    checks = [*_start_with(start), *verdicts_after(0)]
    for number, (step, arguments) in enumerate(zip(episode.steps, given, strict=True)):
        replies = [play.replies[number] for play in plays]
        if all(replies):
            reply = names.get(number, "reply")
            checks.append(f"{reply} = {call('kiln_episode.call', 4, step.name, **arguments)}")
            checks.append(_equal(reply, common(replies, is_fleeting)[0]))
        else:
            if any(replies):
                checks.append("with suppress(tools.ToolCallError):  # It fails only at times.")
            else:
                checks.append("with pytest.raises(tools.ToolCallError):")
            checks.append(f"    {call('kiln_episode.call', 8, step.name, **arguments)}")
        checks += verdicts_after(number + 1)
    checks.append(_equal("kiln_episode.counts()", common([p.counts for p in plays], is_stamp)))
    last = episode.steps[-1].name if episode.steps else "untouched"
    return _function(name or f"{episode.world.key}_{last}", [], checks)


def from_finding(finding: WorldFinding, name: str | None = None) -> str:
    """Write a test, for the finding's world, that fails until the fault is mended."""
    if (proof := finding.proof) is None:
        raise KilnError(
            f"No episode shows a {finding.kind} finding. `assert kiln_check() == []` covers it."
        )
    start: dict[str, Any] = {"now": proof.now, "random_seed": proof.random_seed}
    if proof.task is not None:
        start = {"task": proof.task, "verifier": proof.verifier} | start
    checks = _start_with(start)
    for position, (tool, arguments) in enumerate(proof.calls):
        if proof.verifier is None:
            checks += ["try:", f"    {call('kiln_episode.call', 8, tool, **arguments)}"]
            checks += ["except tools.ToolCallError as error:  # A refusal is no fault."]
            checks += ['    assert "Status code: 4" in str(error)']
        elif position in proof.failed and finding.kind != "unsolved":
            checks.append("with suppress(tools.ToolCallError):")
            checks.append(f"    {call('kiln_episode.call', 8, tool, **arguments)}")
        else:
            checks.append(call("kiln_episode.call", 4, tool, **arguments))
    if proof.verifier:
        answer = {"final_answer": proof.answer} if proof.answer else {}
        verify = call("kiln_episode.verify", 4, proof.verifier, **answer)
        checks.append(f"assert {verify} {'==' if finding.kind == 'unsolved' else '<'} 1")
    return _function(name or f"{finding.subject}_{finding.kind}", [], checks)


def _start_with(settings: dict[str, Any]) -> list[str]:
    given = {name: value for name, value in settings.items() if value is not None}
    return [call("kiln_episode.start", 4, **given)] if given else []


def _value(result: CallResult) -> Any:
    return getattr(result, "scores", result.value)


def _stubbed_again(runner: Runner, result: CallResult) -> CallResult:
    stubs, artifact = FakeToolBridge(), result.artifact
    for nested in result.tool_calls:
        kind = EXCEPTIONS[nested.error_type or "ToolTimeout"]
        reply = kind(nested.name, nested.error or "") if nested.output is None else nested.output
        stubs.expect(nested.name, nested.arguments, reply)
    if isinstance(artifact, CodeScorer):
        return runner.score(artifact, **_given(result), reuse=False, stubs=stubs.answer)
    assert isinstance(artifact, CodeTool)
    return runner.call(artifact, result.arguments, reuse=False, stubs=stubs.answer)


def _given(result: CallResult) -> dict[str, Any]:
    if result.artifact.kind == "tool":
        return result.arguments
    return {name: value for name, value in result.arguments.items() if value is not None}


def _nameable(exception: str) -> str | None:
    name = exception.removeprefix("kiln.tools.")
    if name in EXCEPTIONS:
        return f"tools.{name}"
    found = getattr(builtins, name, None)
    # The sandbox is the likely cause of an OSError, which then would not happen outside it.
    is_plain = isinstance(found, type) and issubclass(found, Exception)
    return name if is_plain and not issubclass(found, OSError) else None  # type: ignore[arg-type]


def _stubs(result: CallResult) -> list[str]:
    lines: list[str] = []
    for nested in result.tool_calls:
        reply: Any = nested.output
        if reply is None:
            kind = nested.error_type or "ToolTimeout"
            details = [nested.error or "It never answered."]
            if nested.raw and "raw" in result.artifact.code:  # A whole traceback, seldom read.
                details.append(nested.raw)
            reply = call(f"tools.{kind}", 8, nested.name, *details)
        lines.append(call("kiln_tools.expect", 4, nested.name, nested.arguments, reply))
    return lines


def _equal(expression: str, value: Any) -> str:
    operator = "is" if value is None or isinstance(value, bool) else "=="
    start = f"assert {expression} {operator} "
    return start + literal(value, 4, len(start.rpartition("\n")[2]))


def _words(arguments: dict[str, Any]) -> str:
    values = (str(value) for value in masked(arguments).values() if isinstance(value, str | int))
    return "_".join(re.findall(r"[a-z0-9]+", " ".join(values)[:60].lower())[:4])


def _require_small(text: str) -> None:
    if len(text) > MOST_CHARS:
        raise KilnError(
            f"That test would have over {MOST_CHARS:,} characters. Keep a smaller call."
        )


def _function(name: str, stubs: list[str], checks: list[str], verify: bool = True) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", name.removeprefix("test_")).strip("_")
    lines = [*stubs, "", *checks] if stubs else list(checks)
    if stubs and verify:
        lines.append("kiln_tools.verify()")
    body = "".join(f"    {line}\n" if line else "\n" for line in lines)
    _require_small(body)
    used = undefined_names(f"def test():\n{body}")
    fixtures = [f for f in ("kiln_tools", "kiln_call", "kiln_run", "kiln_episode") if f in used]
    if ANY in used:
        body = f"    {_LOOSENED}\n{body}"
    imports = {
        "suppress": "from contextlib import suppress\n",
        "ANY": "from unittest.mock import ANY\n",
        "pytest": "import pytest\n",
        "tools": "from kiln import tools\n",
        "AnyOrder": "from kiln_core.testing import AnyOrder\n",
    }
    head = "".join(line for needed, line in imports.items() if needed in used)
    return f"{head}\n\ndef test_{name}({', '.join(fixtures)}):\n{body}".lstrip("\n")
