import pytest

from kiln_core import Runner


@pytest.fixture(scope="session")
def warm_runner():
    """Shared, because a template takes a second or two to import FastAPI and SQLAlchemy."""
    with Runner(trust=True) as runner:
        yield runner
