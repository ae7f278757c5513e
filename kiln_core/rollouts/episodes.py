"""Play one episode: start the world, let the agent work in it, and ask the verifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

from kiln_core.base.chat_messages import Message
from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Fault, fault_after_agent, fault_of
from kiln_core.batch import Pace, cores
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.added_columns import (
    PACKED_TOOLS,
    REWARD,
    pack_tools,
    record,
    record_failure,
)
from kiln_core.rollouts.attempts import Play
from kiln_core.rollouts.changed_rows import changed_rows
from kiln_core.rollouts.conversation import Conversation, Ending, ToolAnswer, definition_of
from kiln_core.rollouts.models import Begin
from kiln_core.rollouts.plan import EpisodeInput
from kiln_core.rollouts.resuming import used_by
from kiln_core.rollouts.start_queue import StartQueue
from kiln_core.rollouts.untouched import CannotVerify, UntouchedCheck
from kiln_core.rows.results import RowError, ScoredRow
from kiln_core.store import Artifact
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldFailed
from kiln_core.worlds.results import as_openai_messages
from kiln_core.worlds.settings import (
    SYSTEM_PROMPT,
    TurnLimits,
    call_timeout,
    pins_in,
    with_verify_timeout,
)
from kiln_core.worlds.steps import UNPROCESSABLE
from kiln_core.worlds.tasks import WorldTask
from kiln_core.worlds.verdict import Verdict
from kiln_sandbox import Cancel, Failure

TRANSCRIPT_BYTES = 20_000


@dataclass(frozen=True)
class WorldTasks:
    """The tasks of a run in worlds. `config` holds the environment's settings."""

    config: dict[str, Any]
    keep_untouched: bool
    artifacts: Sequence[Artifact]
    pace: ClassVar = Pace(
        most_rows=1,
        together="world",
        shared_bytes=EpisodeInput.seed_bytes,
        result_bytes=TRANSCRIPT_BYTES,
    )

    def player(self, runner: Engine) -> Play:
        return partial(self._play, runner, UntouchedCheck(), StartQueue(max(1, cores() // 2)))

    def _play(
        self,
        runner: Engine,
        untouched: UntouchedCheck,
        starts: StartQueue,
        row: ScoredRow,
        attempt: EpisodeInput,
        begin: Begin,
        cancel: Cancel,
    ) -> None:
        if isinstance(task := attempt.task, str):
            raise KilnError(task)
        config, opening = self.config, self._opening(task)
        verifier = with_verify_timeout(task.verifier, config)
        options: dict[str, Any] = {
            "timeout": call_timeout(config),
            "reuse": bool(config.get("reuse")),
        }
        options |= {"task": task, "cancel": cancel, **pins_in(config)}
        episode = None
        try:
            with starts.turn(task.scenario, cancel):
                episode = Episode(runner, task.world, **options)
            with episode:
                passes = untouched.passes(attempt["version"], episode, verifier, cancel)
                row.outputs = {"passes_untouched": passes}
                if passes and not self.keep_untouched:
                    return
                conversation = Conversation(opening, WorldTools(episode), TurnLimits.of(config))
                conversation.run(begin(task, cancel), cancel)
                if episode.failure and not conversation.error:
                    conversation.ended = Ending.WORLD_STOPPED
                record(row, conversation)
                if not row.errors:
                    answer, trace = conversation.answer, conversation.messages
                    verdict = episode.verify(verifier, answer, cancel, task=task.data, trace=trace)
                    _take_verdict(row, verdict)
                    row.outputs |= changed_rows(episode, verdict.reward, cancel)
                    row.outputs[PACKED_TOOLS] = pack_tools(conversation.toolbox.definitions)
                row.warnings += episode.refusals
        except WorldFailed as error:
            if error.failure is None:
                raise
            culprit = "verifier" if isinstance(error, CannotVerify) else "world"
            record_failure(row, culprit, _row_error(error.summary, error.failure))
        finally:
            row.used = used_by(task.world, verifier, episode)

    def _opening(self, task: WorldTask) -> list[Message]:
        asked = task.message
        asked = {"content": [{"text": asked}]} if isinstance(asked, str) else asked
        given = list(task.conversation_history)
        if task.message:  # Otherwise a simulated user speaks first.
            given.append(asked | {"role": "user"})
        kinds = {kind for message in given for block in message["content"] for kind in block}
        if media := kinds & {"image", "document", "video"}:
            raise KilnError(f"rollout sends only text, and this task holds a {min(media)} block.")
        prompt = self.config.get("system_prompt") or task.system_prompt or SYSTEM_PROMPT
        return [{"role": "system", "content": prompt}, *as_openai_messages(given)]


class WorldTools:
    """An episode's endpoints, as a conversation's tools."""

    def __init__(self, episode: Episode) -> None:
        self._episode, self.calls_made = episode, 0

    @cached_property
    def definitions(self) -> list[Message]:
        tools = self._episode.tools
        return [definition_of(t.name, t.description, t.parameters_schema) for t in tools]

    def call(self, name: str, arguments: dict[str, Any], cancel: Cancel) -> ToolAnswer:
        step = self._episode.try_call(name, arguments, cancel)
        self.calls_made += 1
        does_not_fit = step.status == UNPROCESSABLE or (step.status is None and not step.failure)
        answer = ToolAnswer(step.output, step.is_error, step.is_error and does_not_fit, step.stdout)
        answer.ends = self._episode.is_ended_by(step)
        if step.failure and fault_after_agent(fault_of(step.failure)) is not Fault.AGENT:
            summary = f"The world {self._episode.world.key} stopped."
            answer.outside_error = _row_error(summary, step.failure)
        return answer


def _take_verdict(row: ScoredRow, verdict: Verdict) -> None:
    """Put a verdict into its row. A verifier that fails on what the agent left gives a 0."""
    assert row.outputs is not None
    row.printed += verdict.stdout
    row.outputs["verdict"] = verdict.result
    if failure := verdict.failure:
        if not verdict.counts:
            summary = f"The verifier {verdict.verifier.key} failed."
            return record_failure(row, "verifier", _row_error(summary, failure))
        row.outputs["verifier_error"] = failure.traceback
    elif verdict.warning:
        row.warnings += (verdict.warning,)
        if not verdict.counts:
            unclear = RowError("", "result", "BadResult", verdict.warning)
            return record_failure(row, "verifier", unclear)
    row.scores[REWARD] = verdict.reward
    return None


def _row_error(summary: str, failure: Failure) -> RowError:
    message = f"{summary} {failure.message}"
    return RowError("", failure.kind, failure.type, message, failure.traceback)
