"""Run a model with what the notebook has defined."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from IPython.core.getipython import get_ipython

from kiln_core import rollouts
from kiln_core.base.errors import KilnError
from kiln_core.calls.engine import Engine
from kiln_core.rollouts import RolloutReport
from kiln_nb.session.bound_worlds import BoundVerifier, BoundWorld, notebook_worlds
from kiln_nb.session.session import Session

P = ParamSpec("P")


def _typed_as(
    _: Callable[Concatenate[Engine, P], RolloutReport],
) -> Callable[[Callable[..., RolloutReport]], Callable[P, RolloutReport]]:
    """Tell type checkers that a function takes another's parameters, apart from the runner."""
    return lambda function: function


@_typed_as(rollouts.rollout)
def rollout(model: Any, tasks: Any = None, **options: Any) -> RolloutReport:
    """Run a model on questions or in worlds, with this notebook's drafts, servers and grants.

    As in `rollout("openai:gpt-4.1", rows, tools=[weather], scorers=[exact], k=4)`. The options
    are those of `kiln_core.rollouts.rollout`. A scorer's name may be that of a draft. The tasks may
    be the notebook's worlds or verifiers, and are by default all of those.
    """
    if (shell := get_ipython()) is None:
        raise KilnError(
            "kiln_nb.rollout is for a notebook. In a script, use "
            "kiln_core.rollouts.rollout(Runner(project), model, ...)."
        )
    session = Session.of(shell)
    named = tasks if isinstance(tasks, list | tuple) else [tasks]
    if named and all(isinstance(each, BoundWorld | BoundVerifier) for each in named):
        tasks = [task for each in named for task in each.tasks]
    elif tasks is None and not (options.get("tools") or options.get("columns")):
        tasks = notebook_worlds(session)
    return rollouts.rollout(session.runner, model, tasks, **options)
