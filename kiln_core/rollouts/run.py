"""Run a model on many tasks: episodes in worlds, or plain questions."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, Unpack

from kiln_core.authoring.stale_files import stale_file_warnings
from kiln_core.base.errors import KilnError
from kiln_core.base.extras import needs_extra
from kiln_core.batch.job import Options, output_path, run_job
from kiln_core.calls.engine import Engine
from kiln_core.calls.reply_cache import cached_run
from kiln_core.cluster import executor_for
from kiln_core.llm.client import RETRIES
from kiln_core.rollouts.attempts import AttemptsJob, PlayableTasks
from kiln_core.rollouts.conversation import NEEDS_A_USER
from kiln_core.rollouts.episodes import WorldTasks
from kiln_core.rollouts.models import agent_model
from kiln_core.rollouts.plan import EpisodePlan
from kiln_core.rollouts.questions import QuestionReader, QuestionTasks
from kiln_core.rollouts.report import RolloutReport
from kiln_core.rollouts.report_rows import CONVERSATION_COLUMNS
from kiln_core.rollouts.resuming import agent_conditions
from kiln_core.rollouts.scorers import ConversationScorers
from kiln_core.rollouts.simulation import SimulatedUser
from kiln_core.rollouts.toolbox import ChosenTools
from kiln_core.rows.files import DataFile
from kiln_core.rows.reading import FORMATS
from kiln_core.rows.results import RunDescription
from kiln_core.rows.stamps import Condition, Conditions, OtherInput
from kiln_core.scoring.feed import lists_as_text
from kiln_core.scoring.needs import Needs, needs_of
from kiln_core.scoring.options import FileOptions
from kiln_core.store import Artifact, Project
from kiln_core.worlds.folder import ENVS_FILE
from kiln_core.worlds.settings import AgentWorldModelConfig, checked_settings
from kiln_core.worlds.sources import WorldSource
from kiln_core.worlds.tasks import Task, WorldTask
from kiln_sandbox import Cancel, Grants

MAX_K, MAX_RETRIES, MOST_TURNS = 10_000, 10, 10_000
REQUEST_FIELDS = {"temperature", "max_tokens", "top_p"}
FILE_OPTIONS = {each.name for each in fields(DataFile)} - {"path"}


class OtherOptions(AgentWorldModelConfig, FileOptions):
    """The environment's settings, and the options for reading a file of questions."""


def rollout(
    runner: Engine,
    model: Any,
    tasks: Any = None,
    *,
    tools: Any = None,
    scorers: Any = None,
    user: Any = None,
    max_turns: int | None = None,
    params: Mapping[str, Any] | None = None,
    columns: Mapping[str, str | None] | None = None,
    only: Iterable[str] | str | None = None,
    k: int = 1,
    name: str | None = None,
    keep_untouched: bool = False,
    cache: bool = False,
    retries: int = RETRIES,
    workers: int | None = None,
    ray: str | bool | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume_anyway: bool = False,
    progress: bool = True,
    cancel: Cancel | None = None,
    **other_options: Unpack[OtherOptions],
) -> RolloutReport:
    """Run each task `k` times. An attempt that fails through no fault of the model is never a zero.

    Args:
        model: "provider:name", an OpenAIEndpoint, a Strands model, or a function that makes a
            Strands model. A function that takes an argument is given the WorldTask or the row.
        tasks: Questions, as anything that `score_rows` reads or a list of texts. Or worlds: a
            project, an AgentWorldModel folder, the path of either, or WorldTasks. By default
            the worlds of the runner's project.
        tools: What the model may call for a question: tools, or their names.
        scorers: Score each conversation, as in `score_rows`.
        user: A simulated user, who replies to each answer: a model, a list of texts, a function
            of (instruction, messages), or a function that makes a user for a task.
        max_turns: How many of that user's messages the agent answers. By default 30.
        params: Further fields of each request, such as {"temperature": 0.7}.
        columns: Renames, as in {"task_input": "question"}.
        only: Worlds, and tasks as "world/verifier".
        name: What the report calls the model. A run resumes only under the same name.
        keep_untouched: Also run and count the tasks that pass with nothing done.
        cache: Reuse the replies of the models that the scorers ask. The agent is always asked.
        retries: Further tries for a request that the service fails, or an attempt that we fail.
        workers: Attempts at once. By default 32, or one for each core if that is more.
        ray, out, overwrite, resume_anyway, progress, cancel: As for `score_rows`.
        other_options: `system_prompt`, `max_tool_iters` (50) and the environment's other settings,
            and the options with which `score_rows` reads a file.
    """
    settings: dict[str, Any] = dict(other_options)
    file_options = {name: settings.pop(name) for name in FILE_OPTIONS & settings.keys()}
    for field_name in REQUEST_FIELDS & settings.keys():
        raise KilnError(
            f"{field_name} is the model's setting: give params={{{field_name!r}: ...}}."
        )
    config = checked_settings(settings)
    _require_whole("k", k, 1, MAX_K)
    _require_whole("retries", retries, 0, MAX_RETRIES)
    simulated = _simulated(user, max_turns, retries)
    in_worlds, tasks = _sort_out(tasks)
    read = Path(tasks).expanduser().resolve() if isinstance(tasks, str | os.PathLike) else None
    options = Options(
        workers,
        executor_for(ray),
        output_path(out, tasks),
        overwrite,
        progress,
        cancel,
        resume_anyway,
        None if in_worlds else read,
    )
    if tasks is None and (tools or columns):
        raise KilnError("Give the questions too: rollout(runner, model, rows, tools=[...]).")
    if tools and in_worlds and isinstance(tasks, str) and not os.path.exists(tasks):
        raise KilnError(f"There is no file {tasks!r:.80}. For one question, put it in a list.")
    if in_worlds:
        _refuse("worlds", tools=tools, columns=columns, **file_options)
        work = _in_worlds(runner, tasks, only, k, config, keep_untouched)
    else:
        _refuse("plain questions", only=only, keep_untouched=keep_untouched)
        work = _on_questions(
            QuestionReader(tasks, columns or {}, file_options, user is not None),
            runner,
            tools,
            k,
            config,
        )
    first = work.first_task()
    if isinstance(first, WorldTask) and not (first.message or simulated):
        raise KilnError(NEEDS_A_USER)
    agent = agent_model(model, params, retries, lambda: first)
    name = name or agent.name
    kind = "worlds" if in_worlds else "questions"
    scoring = ConversationScorers.of(runner, scorers, kind, name, config.get("reuse"))
    for scorer in () if work.has_reference else scoring.artifacts:
        if "reference_data" in needs_of(scorer.code).needed:
            raise KilnError(
                f"The scorer {scorer.key} uses reference_data, but the questions have no other "
                "column. Add one, or give reference_data a default in score()."
            )
    stamp = json.dumps(
        [name, agent.described, config, keep_untouched], default=_kind, sort_keys=True
    )
    about = RunDescription(data=work.data, columns=CONVERSATION_COLUMNS)
    warnings: list[str] = []

    def deciding() -> Conditions:
        of_user = simulated.conditions() if simulated else {}
        return agent_conditions(model) | of_user | work.conditions | scoring.conditions()

    try:
        with cached_run(cache, options.out, overwrite, warnings) as cache_run:
            cached = scoring.cached_as(cache_run)
            job = AttemptsJob(
                agent, work.tasks, cached, stamp, bool(config.get("verbose")), simulated
            )
            rows = run_job(
                runner, job, work.inputs, work.total, options, deciding, work.grants, about=about
            )
    except OtherInput as error:
        advice = " A task's version covers its world, seed and verifier." if in_worlds else ""
        raise OtherInput(
            f"{error} To resume, give the same tasks and k as before.{advice}"
        ) from None
    rows.cautions += [*warnings, *stale_file_warnings(runner.project, job.artifacts)]
    rows.notes += work.notes([needs_of(scorer.code) for scorer in scoring.artifacts])
    return RolloutReport(rows, name, in_worlds=in_worlds, problems=work.problems, runner=runner)


@dataclass
class _Workload:
    """What a run needs to know of its tasks, of either kind."""

    tasks: PlayableTasks
    inputs: Iterator[dict[str, Any]]
    total: int | None
    first_task: Callable[[], Any]
    conditions: Conditions = field(default_factory=dict)
    grants: Sequence[Grants] = ()
    problems: Sequence[str] = ()
    data: str = ""
    has_reference: bool = True
    notes: Callable[[list[Needs]], list[str]] = lambda needs: []


def _in_worlds(
    runner: Engine, tasks: Any, only: Any, k: int, config: dict[str, Any], keep_untouched: bool
) -> _Workload:
    if find_spec("fastapi") is None:  # Said once here, and not by each episode.
        raise KilnError(needs_extra("worlds"))
    plan = EpisodePlan(runner, tasks, () if only is None else only)
    return _Workload(
        WorldTasks(config, keep_untouched, plan.artifacts),
        plan.attempts(k),
        plan.count * k,
        lambda: next((a.task for a in plan.attempts(1) if isinstance(a.task, WorldTask)), None),
        grants=runner.permissions.given_to("world"),
        problems=plan.problems,
    )


def _on_questions(
    questions: QuestionReader, runner: Engine, tools: Any, k: int, config: dict[str, Any]
) -> _Workload:
    chosen, table = ChosenTools.of(runner, tools), questions.table
    conditions = {
        f"the description or schema of {each['function']['name']}": Condition(
            json.dumps(each, sort_keys=True), "digest"
        )
        for each in chosen.definitions
    }
    return _Workload(
        QuestionTasks(config, chosen),
        questions.attempts(k),
        table.total and table.total * k,
        questions.first,
        conditions,
        data=table.title,
        has_reference=questions.has_reference,
        notes=lambda needs: [*table.notes, *lists_as_text(questions.feed, questions.sample, needs)],
    )


def _sort_out(tasks: Any) -> tuple[bool, Any]:
    """Return whether the tasks are in worlds, and the tasks again, since this may have read one."""
    if isinstance(tasks, str | os.PathLike):
        path = Path(tasks).expanduser()
        is_data = Path(path.name.lower().removesuffix(".gz")).suffix in FORMATS
        is_other_file = path.is_file() and path.suffix != ".kiln"
        return path.is_dir() or path.name == ENVS_FILE or not (is_data or is_other_file), tasks
    if tasks is None or isinstance(tasks, Project | WorldSource | Task | Artifact):
        return True, tasks
    if hasattr(tasks, "columns") or isinstance(tasks, Mapping) or not isinstance(tasks, Iterable):
        return False, tasks
    if isinstance(tasks, Sequence):
        first = list(tasks[:1])
    else:
        first = list(islice(unread := iter(tasks), 1))
        tasks = chain(first, unread)
    if not first:
        raise KilnError("There are no tasks to run: the list of questions or tasks is empty.")
    if isinstance(first[0], str):
        rows: Iterator[Any] = ({"task_input": question} for question in tasks)
        return False, list(rows) if isinstance(tasks, Sequence) else rows
    return isinstance(getattr(first[0], "artifact", first[0]), Task | Artifact), tasks


def _simulated(user: Any, max_turns: int | None, retries: int) -> SimulatedUser | None:
    if max_turns is not None:
        _require_whole("max_turns", max_turns, 1, MOST_TURNS)
        if user is None:
            raise KilnError("max_turns goes with user=. To bound the calls, give max_tool_iters.")
    return None if user is None else SimulatedUser.of(user, max_turns, retries)


def _refuse(kind: str, **given: Any) -> None:
    if unused := [name for name, value in given.items() if value]:
        raise KilnError(f"{unused[0]} does not apply to {kind}. Leave it out.")


def _require_whole(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise KilnError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _kind(value: object) -> str:
    """Name an object's type, since its text may hold an address that differs from run to run."""
    return type(value).__name__
