from tests.core.llm.model_server import ModelServer, calling, openai_error
from tests.nb.widgets.test_following import notes  # noqa: F401


def test_the_author_plays_the_user_and_keeps_the_episode(notes, monkeypatch):  # noqa: F811
    with ModelServer() as server:
        monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
        page = notes.open("notes", "has_milk", "Start an episode")
        assert "Name a model" in page.click("Send").error("Model")

        server.script = [openai_error(401, "No such key.")]
        page.fill({"Model": "ollama:m", "Your message": "Note it."}).click("Send")
        assert "No such key" in page.notices and page.value("Your message") == "Note it."

        tool = server.requests[0].body["tools"][0]["function"]["name"]
        server.script = ["<b>What</b>?", calling((tool, {"text": "milk"})), "Noted."]
        assert "<b>What</b>?" in page.click("Send").part("Conversation")
        page.fill({"Your message": "Milk."}).click("Send")
        said = [each["content"] for each in server.requests[-1].body["messages"]]
        assert said[1:4] == ["Note it.", "<b>What</b>?", "Milk."]
    assert "milk" in page.part("Changed rows") and page.value("Final answer") == "Noted."
    assert "has_milk complete" in page.click("Verify").part("Verdict")
    assert "1 passed" in page.click("Keep as test", "Tests", "Run tests").part("Test results")
    assert "What" not in page.click("Episode", "Start again").text
