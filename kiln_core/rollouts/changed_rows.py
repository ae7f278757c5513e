"""Record the rows that an episode changed, and those that its task's solution does not."""

from typing import Any

from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_sandbox import Cancel

CHANGES, BEYOND = "changes", "beyond_solution"


def changed_rows(episode: Episode, reward: float, cancel: Cancel) -> dict[str, Any]:
    """Return an episode's columns. Only one that earned a reward is compared with the solution."""
    changes = episode.changes()
    if changes.problem or not changes:
        return {}
    columns = {CHANGES: changes.excerpt()}
    task = episode.task or {}
    calls = task.get("solution")
    grants = episode.runner.grants_for(episode.world)
    if not reward or calls is None or grants.net or grants.write:  # Its effects would be real.
        return columns
    try:
        solved = episode.solved(calls, cancel)
        beyond = {} if episode.unfit(task, solved) else changes.beyond(episode.changes_of(solved))
    except WorldError:  # The episode has its reward, whatever becomes of this comparison.
        return columns
    return columns | {BEYOND: beyond} if beyond else columns
