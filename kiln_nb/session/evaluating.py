"""Run a model with what the notebook has defined."""

from typing import Any

from IPython.core.getipython import get_ipython

from kiln_core.base.errors import KilnError
from kiln_core.rollouts import RolloutReport, rollout
from kiln_nb.session.session import Session


def rollout_here(model: Any, tasks: Any, scorers: Any = None, **options: Any) -> RolloutReport:
    """Do a rollout on the session's runner. A scorer's name may be that of a draft."""
    if (shell := get_ipython()) is None:
        raise KilnError(
            "kiln_nb.rollout is for a notebook. In a script, use "
            "kiln_core.rollouts.rollout(Runner(project), model, ...)."
        )
    session = Session.of(shell)
    if isinstance(scorers, str | list | tuple):
        named = [scorers] if isinstance(scorers, str) else scorers
        scorers = [session.find(s, "scorer") if isinstance(s, str) else s for s in named]
    return rollout(session.runner, model, tasks, scorers=scorers, **options)
