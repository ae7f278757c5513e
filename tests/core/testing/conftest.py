import pytest

from kiln_core import Runner
from kiln_sandbox import Sandbox


@pytest.fixture(scope="session")
def warm_sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def runner(project, warm_sandbox):
    """Each new sandbox would import pytest and its plugins again, which takes a second."""
    with Runner(project) as runner:
        own, runner.sandbox = runner.sandbox, warm_sandbox
        yield runner
        runner.sandbox = own
