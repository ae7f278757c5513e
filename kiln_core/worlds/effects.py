"""Tell whether a solution still does what it did, so that it can be a measure for an agent."""

from collections.abc import Collection, Iterable, Sequence

from kiln_core.base.faults import fault_of
from kiln_core.store.world_tasks import EFFECTS, Effect, TaskData
from kiln_core.worlds.episode_connection import WorldTool
from kiln_core.worlds.shown import brief
from kiln_core.worlds.steps import Step
from kiln_sandbox import Failure

WAY_OUT = (
    "Mend the world, or play the task and keep its solution again. "
    "If that is as it should be, call the verifier's confirm_solutions()."
)


def effect_of(step: Step, changed_tables: Iterable[str]) -> Effect:
    """Describe what a call did, in the form that is saved with a solution."""
    effect: Effect = {"call": step.name, "changes": sorted(changed_tables)}
    return effect | {"fails": True} if step.is_error else effect


def failing(step: Step, subject: str = "The solution's call") -> str:
    """Return a sentence that says how a call failed."""
    return f"{subject} {step.spelled} fails: {brief(str(step.failure or step.output))}"


def broken_call(steps: Iterable[Step]) -> Step | None:
    """Return the first call that the world could not take, as against one that it turned down."""
    return next((step for step in steps if step.is_error and not step.is_refusal), None)


def unfit(
    task: TaskData, steps: Sequence[Step], effects: Sequence[Effect], writers: Collection[str]
) -> Failure | None:
    """Return why a play of the task's solution is no measure for an agent, if it is none.

    `writers` names the tools that are taken to be for changing rows.
    """
    step, problem = broken_call(steps), None
    if step and step.failure and fault_of(step.failure).is_outside:
        return step.failure
    if task.get("solution") is None:
        problem = f"It takes solution_db_path, and the task {task['id']!r} has no solution."
    else:
        problem = failing(step) if step else _departure(task, steps, effects, writers)
    return (
        Failure("exception", "NoSolution", problem, f"NoSolution: {problem}") if problem else None
    )


def _departure(
    task: TaskData, steps: Sequence[Step], effects: Sequence[Effect], writers: Collection[str]
) -> str | None:
    saved = task.get(EFFECTS) or []
    if [effect["call"] for effect in saved] == [step.name for step in steps]:
        problems = map(_changed, steps, saved, effects)
        problem = next(filter(None, problems), None)
    else:  # The calls were typed in, or have been edited since.
        problem = _implausible(steps, effects, writers)
    return problem and f"{problem} {WAY_OUT}"


def writers_among(tools: Sequence[WorldTool], ends: Collection[str], is_edited: bool) -> set[str]:
    """Name the tools whose method says that they write.

    In a world with no GET, methods say nothing. Its solutions are then believed until it is edited.
    """
    if not is_edited and all(tool.method != "GET" for tool in tools):
        return set()
    names = [{tool.name, tool.operation_id} for tool in tools if tool.method != "GET"]
    return {name for both in names if both.isdisjoint(ends) for name in both}


def _changed(step: Step, saved: Effect, now: Effect) -> str | None:
    call, kept = f"The solution's call {step.spelled}", "when the solution was kept"
    if step.is_error and not saved.get("fails"):
        return f"{failing(step)}. It worked {kept}."
    if saved.get("fails") and not step.is_error:
        return f"{call} works, and it failed {kept}."
    if lost := [table for table in saved["changes"] if table not in now["changes"]]:
        return f"{call} no longer changes {', '.join(lost)}. It returns {brief(step.output)}."
    if now["changes"] and not saved["changes"]:
        return f"{call} changes {', '.join(now['changes'])}, and it changed nothing {kept}."
    return None


def _implausible(
    steps: Sequence[Step], effects: Sequence[Effect], writers: Collection[str]
) -> str | None:
    if failed := next((step for step in steps if step.is_error), None):
        return f"{failing(failed)}."
    idle = next((step for step in reversed(steps) if step.name in writers), None)
    if idle and not any(effect["changes"] for effect in effects):
        call = f"{idle.spelled}, which returns {brief(idle.output)}"
        return f"The solution changes nothing, although it calls {call}."
    return None
