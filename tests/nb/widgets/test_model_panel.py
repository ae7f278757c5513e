import threading

import pytest

from tests.core.llm.model_server import ModelServer, calling
from tests.core.mcp.helpers import eventually

WEATHER = """%%kiln_tool weather --save
def run(city: str):
    "Get the weather."
    return {"Oslo": "cold"}[city]
"""
ASKING = {"Model": "ollama:m", "Question": "Is it cold?"}


@pytest.fixture
def server(monkeypatch, bench):
    bench.run(WEATHER)
    with ModelServer() as server:
        monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
        yield server


def test_a_models_call_is_shown_and_kept_as_a_test(bench, server, project):
    server.script = [calling(("weather", "{"), ("weather", {"city": "Oslo"})), "<b>Yes</b>."]
    page = bench.open("weather", "Try with a model")
    assert "Name a model" in page.click("Ask").error("Model")
    assert "Set GROQ_API_KEY" in page.fill(ASKING | {"Model": "groq:m"}).click("Ask").notices
    assert "<b>Yes</b>." in page.fill(ASKING).click("Ask").part("Conversation")
    assert [text for text in page.buttons if "Keep" in text] == ["Keep call 2 as test"]
    page.click("Keep call 2 as test")
    assert "Oslo" in (project.tools["weather"].folder / "test_recorded.py").read_text()

    bench.run(WEATHER.replace("Get the weather.", "Say how cold it is."))
    assert "Out of date" in page.look().part("Conversation")
    assert "Keep call 2 as test" not in page.buttons


def test_the_form_offers_the_tool_as_it_is_typed_and_can_be_stopped(bench, server):
    over = threading.Event()
    server.script, server.answer = (
        [calling(("weather", {"city": "Oslo"}))],
        lambda _: str(over.wait(60)),
    )
    form = bench.open("weather", "Edit").fill({"Code": "def run(city: str): return 'icy'"})
    form.click("Try with a model").fill(ASKING).click("Ask", wait=False)
    eventually(lambda: len(server.requests) == 2)
    assert "icy" in form.click("Stop").part("Conversation") and "not finished" in form.text
    over.set()
