from functools import partial

import pytest

from tests.nb.widgets.bench import Bench
from tests.nb.widgets.driver import Driver


@pytest.fixture
def show(kernel, project):
    """Open `project` in the kernel. Calling this runs a cell, and gives the form that it shows."""
    kernel.run("%kiln_project demo")
    return partial(Driver, kernel)


@pytest.fixture
def bench(project, tmp_path, monkeypatch):
    """A notebook in this process, with `project` open."""
    monkeypatch.chdir(tmp_path)
    with Bench(project.folder) as bench:
        yield bench
