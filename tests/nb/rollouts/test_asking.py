"""Asking a model from a cell, on a real kernel."""

from tests.core.llm.model_server import ModelServer, calling

WEATHER = """%%kiln_tool weather
def run(city: str):
    "Get the weather."
    return {"Oslo": "cold"}[city]
"""
EXACT = """%%kiln_scorer exact
def score(output, reference_data):
    return {"exact": float(output == reference_data["answer"])}
"""


def test_drafts_are_asked_about_and_any_call_becomes_a_test(kernel):
    kernel.run(WEATHER)
    kernel.run(EXACT)
    with ModelServer() as server:
        kernel.run(f"%env OLLAMA_BASE_URL={server.url}")
        wrong, bad, right = ({"city": city} for city in ("Olso", 7, "Oslo"))
        server.script = [calling(("weather", wrong), ("weather", bad), ("weather", right)), "Yes."]
        cell = kernel.run("said = weather.ask('Cold?', model='ollama:m')\nsaid")
        assert "Olso" in cell.html and "Yes." in cell.text and not cell.stderr
        for words, shown in (
            ("said --call 1", "Olso"),
            ("said --call 2", "7"),
            ("weather", "cold"),
        ):
            test = kernel.run(f"%kiln_to_test {words}").new_cell
            assert shown in test and "1 passed" in kernel.run(test).text
        assert "no call 4" in kernel.fails("%kiln_to_test said --call 4").error

        server.script = [calling(("weather", right)), "cold"]
        rows = "[{'task_input': 'Cold?', 'answer': 'cold'}]"
        call = f"kiln_nb.rollout('ollama:m', {rows}, tools=[weather], scorers='exact')"
        cell = kernel.run(f"import kiln_nb\nreport = {call}\nreport")
        assert "1 call in 1 answer" in cell.html and not cell.stderr
        assert kernel.run("report.rescore(['exact']).scores['exact'].mean").result == "1.0"
        test = kernel.run("%kiln_to_test report --row 0 --call 1").new_cell
        assert "Oslo" in test and "1 passed" in kernel.run(test).text
        assert "no call 2" in kernel.fails("%kiln_to_test report --row 0 --call 2").error
