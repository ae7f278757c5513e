import pytest

from kiln_core.llm.providers import MODELS_VARIABLE, PROVIDERS
from tests.core.llm.model_server import ModelServer


@pytest.fixture(autouse=True)
def model(monkeypatch):
    """Points every provider at a loopback server, so that no test can reach a real one."""
    with ModelServer() as server:
        for name, provider in PROVIDERS.items():
            monkeypatch.setenv(f"{provider.prefix}_BASE_URL", f"{server.url}/{name}")
            monkeypatch.setenv(f"{provider.prefix}_API_KEY", f"key-for-{name}")
        monkeypatch.delenv(MODELS_VARIABLE, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
