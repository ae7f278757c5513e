import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

from dev import peer_python

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Keep every test, and every process that one starts, out of the real user's state folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_NB_STATE", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def no_providers():
    """Point every provider at a closed port of ours, so that no test can reach a real one."""
    from kiln_core.llm.providers import PROVIDERS

    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for provider in PROVIDERS.values():
            patch.setenv(provider.url_variable, f"http://127.0.0.1:{closed.getsockname()[1]}")
            patch.delenv(provider.key_variable, raising=False)
        yield


@pytest.fixture
def project(tmp_path):
    from kiln_core import Project

    return Project.open(tmp_path / "demo", create=True)


@pytest.fixture
def runner(project):
    from kiln_core import Runner

    with Runner(project) as runner:
        yield runner


@pytest.fixture(scope="session")
def kiln_python():
    """An interpreter that has the real kiln-ai, and not kiln-nb."""
    return peer_python("kiln")


@pytest.fixture(scope="session")
def outside_data():
    """Find a public data set by the environment variable that names its folder, or skip."""

    def find(variable):
        if variable not in os.environ:
            pytest.skip(f"set {variable} to run this on public data (docs/development.md)")
        return Path(os.environ[variable])

    return find
