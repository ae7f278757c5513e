"""What the author touches: magics, displays, widgets and the command line.

Start with `%load_ext kiln_nb`. Imports run one way: kiln_nb -> kiln_core -> kiln_sandbox.
Importing this package imports nothing else, so the command line never pays for Jupyter.

PYTEST_DONT_REWRITE: it ships a pytest plugin, but is imported long before an inline test runs.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from kiln_nb.decorators import scorer as scorer
    from kiln_nb.decorators import tool as tool
    from kiln_nb.session.evaluating import rollout as rollout
else:

    def __getattr__(name):
        homes = {"tool": "decorators", "scorer": "decorators", "rollout": "session.evaluating"}
        if name not in homes:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"kiln_nb.{homes[name]}", fromlist=[name]), name)


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from kiln_nb.magics import register

    register(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from kiln_nb.session import Session

    Session.end(shell)
