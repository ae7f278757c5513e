"""Running a model on many tasks."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack

from strands.models import Model

from kiln_core.base.errors import KilnError
from kiln_core.batch.job import Options, output_path, run_job
from kiln_core.calls.engine import Engine
from kiln_core.cluster import executor_for
from kiln_core.rollouts.endpoint import OpenAIEndpoint
from kiln_core.rollouts.episodes import Episodes, MakeModel
from kiln_core.rollouts.plan import Plan
from kiln_core.rollouts.report import RolloutReport
from kiln_core.rollouts.resuming import agent_conditions
from kiln_core.rows.stamps import OtherInput
from kiln_core.worlds.env import AgentWorldModelConfig, AgentWorldModelEnv, checked_model
from kiln_core.worlds.tasks import WorldTask
from kiln_sandbox import Cancel

MAX_TOOL_ITERS = 50
MAX_K, MAX_RETRIES = 10_000, 10


def rollout(
    runner: Engine,
    model: OpenAIEndpoint | Model | Callable[[], Model] | Callable[[WorldTask], Model],
    tasks: Any = None,
    *,
    only: Iterable[str] | str | None = None,
    k: int = 1,
    name: str | None = None,
    keep_untouched: bool = False,
    retries: int = 2,
    workers: int | None = None,
    ray: str | bool | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume_anyway: bool = False,
    progress: bool = True,
    cancel: Cancel | None = None,
    **config: Unpack[AgentWorldModelConfig],
) -> RolloutReport:
    """Run each task `k` times. An episode that fails through no fault of the agent is never a zero.

    Args:
        model: An OpenAIEndpoint, a Strands model, or a function that makes one for each episode.
            A function that takes an argument is given the WorldTask.
        tasks: A project, an AgentWorldModel folder, the path of either, or WorldTasks. By
            default the runner's project.
        only: Worlds, and tasks as "world/verifier".
        name: What the report calls the model. A run resumes only under the same name.
        keep_untouched: Also run and count the tasks that pass with nothing done.
        retries: Further tries for an episode that the machinery or the model's service fails.
        workers: Episodes at once. By default 32, or one for each core if that is more.
        ray, out, overwrite, resume_anyway, progress, cancel: As for `score_rows`.
        config: The environment's settings. `max_tool_iters` is 50 unless it is given.
    """
    config.setdefault("max_tool_iters", MAX_TOOL_ITERS)
    _require_whole("k", k, 1, MAX_K)
    _require_whole("retries", retries, 0, MAX_RETRIES)
    AgentWorldModelEnv(
        model_factory=lambda: checked_model(None), runner=runner, **config
    )  # Refuses a bad setting.
    options = Options(
        workers, executor_for(ray), output_path(out), overwrite, progress, cancel, resume_anyway
    )
    plan = Plan(runner, tasks, () if only is None else only)
    make, described = _prepare(model, plan)
    name = name or str(described.get("model_id") or "model")
    job = Episodes(
        name,
        make,
        dict(config),
        keep_untouched,
        retries,
        plan.artifacts,
        [make.key_variable] if isinstance(make, OpenAIEndpoint) and make.key_variable else [],
        json.dumps([name, described, config, keep_untouched], default=_kind, sort_keys=True),
    )
    agent, of_worlds = partial(agent_conditions, model), runner.permissions.given_to("world")
    try:
        rows = run_job(runner, job, plan.attempts(k), plan.count * k, options, agent, of_worlds)
    except OtherInput as error:
        raise OtherInput(
            f"{error} To resume, give the same tasks and k as before. A task's version covers its "
            "world, seed and verifier."
        ) from None
    return RolloutReport(rows, problems=plan.problems)


def _require_whole(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise KilnError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _kind(value: object) -> str:
    """An object's text may hold its address in memory, which differs from run to run."""
    return type(value).__name__


def _prepare(model: Any, plan: Plan) -> tuple[MakeModel | OpenAIEndpoint, dict[str, Any]]:
    """A maker that takes the task, and the model's settings, learned from one that it makes."""
    if isinstance(model, OpenAIEndpoint):
        model.resolved()
        return model, {"model_id": model.model, "params": dict(model.params)}
    if isinstance(model, Model):
        return _prepare(lambda: model, plan)
    if not callable(model):
        raise KilnError(
            "The model is OpenAIEndpoint(name, url), a Strands model, or a function that makes "
            f"one for each episode. It is a {type(model).__name__}."
        )
    try:
        inspect.signature(model).bind()
        make: MakeModel = lambda _: model()  # noqa: E731
    except TypeError:
        make = model
    task = next((each.task for each in plan.attempts(1) if isinstance(each.task, WorldTask)), None)
    made = checked_model(make(task)) if task else None
    settings = made.get_config() if isinstance(made, Model) else None
    return make, dict(settings) if isinstance(settings, dict) else {}
