"""A notebook in the test's own process: real magics and pages, with no kernel to start."""

import functools
import tempfile
from types import ModuleType

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kiln_nb import magics
from kiln_nb.session import Session
from tests.core.store import samples
from tests.nb.widgets.driver import LocalDriver

tool = functools.partial(samples.tool, parameters_schema=samples.SCHEMA | {"required": ["a"]})


@functools.cache
def shell():
    home = tempfile.TemporaryDirectory()
    config = Config({"HistoryManager": {"enabled": False}})
    made = InteractiveShell(config=config, ipython_dir=home.name, user_module=ModuleType("bench"))
    made.meta["home"] = home
    magics.register(made)
    return made


class Bench:
    def __init__(self, folder):
        self.folder, self.shell, self.forms = folder, shell(), []

    def __enter__(self):
        self.run(f"%kiln_project {self.folder}")
        return self

    def __exit__(self, *exception):
        for form in self.forms:
            form.window.page.leave()
        self.forms.clear()
        Session.end(self.shell)
        for name in set(self.shell.user_ns) - set(self.shell.user_ns_hidden):
            del self.shell.user_ns[name]

    def restart(self):
        """Lose all that the kernel held, and open the project again."""
        self.__exit__()
        self.__enter__()

    @property
    def session(self):
        return Session.of(self.shell)

    def run(self, cell):
        """Run a cell that must succeed, and return its value."""
        outcome = self.shell.run_cell(cell)
        outcome.raise_error()
        return outcome.result

    def open(self, *clicks):
        """Show the workbench, as `%kiln` does, and click these buttons."""
        self.forms.append(LocalDriver(self.session))
        return self.forms[-1].click(*clicks)
