"""What the author touches: magics, displays, widgets and the command line.

Start with `%load_ext kiln_nb`. Imports run one way: kiln_nb -> kiln_core -> kiln_sandbox.
Importing this package imports nothing else, so the command line never pays for Jupyter.

PYTEST_DONT_REWRITE: it ships a pytest plugin, but is imported long before an inline test runs.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from IPython.core.interactiveshell import InteractiveShell

    from kiln_core.rollouts import RolloutReport
    from kiln_nb.decorators import scorer as scorer
    from kiln_nb.decorators import tool as tool
else:

    def __getattr__(name):
        if name not in ("tool", "scorer"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__("kiln_nb.decorators", fromlist=[name]), name)


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from kiln_nb.magics import register

    register(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from kiln_nb.session import Session

    Session.end(shell)


def rollout(model: "Any", tasks: "Any" = None, **options: "Any") -> "RolloutReport":
    """Run a model on questions or in worlds, with this notebook's drafts, servers and grants.

    As in `rollout("openai:gpt-4.1", rows, tools=[weather], scorers=[exact], k=4)`. The options
    are those of `kiln_core.rollouts.rollout`.
    """
    from kiln_nb.session.evaluating import rollout_here

    return rollout_here(model, tasks, **options)
