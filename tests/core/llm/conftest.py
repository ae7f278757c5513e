import pytest

from kiln_core.llm.providers import MODELS_VARIABLE, PROVIDERS
from tests.core.llm.model_server import ModelServer


@pytest.fixture(autouse=True)
def model(monkeypatch):
    """Points every provider at a loopback server, and shortens the waits between tries."""
    with ModelServer() as server:
        for name, provider in PROVIDERS.items():
            monkeypatch.setenv(provider.url_variable, f"{server.url}/{name}")
            monkeypatch.setenv(provider.key_variable, f"key-for-{name}")
        monkeypatch.delenv(MODELS_VARIABLE, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("kiln_core.llm.client.FIRST_WAIT_SECONDS", 0.001)
        yield server
