import inspect
import json
import subprocess
import sys

from dev import peer_python
from kiln_core.scoring import score_rows
from kiln_core.scoring.options import ScoreOptions

PROGRAM = """\
from datetime import date

import kiln_nb
from kiln import async_tools, tools
from kiln_core import Runner
from kiln_core.rollouts import rollout

@kiln_nb.tool(save=True, uses=["price"])
async def quote(day: date) -> str:
    try:
        tools.price(sku="tea").upper()
        (await async_tools.price(sku="tea")).upper()
        tools.price("tea")  # wrong
        tools.price(sku="tea")["cents"]  # wrong
    except tools.ToolCallError as error:
        return error.message
    return day.isoformat()

@kiln_nb.scorer
def exact(output: str) -> dict[str, float]:
    return {"exact": 1}

quote(day=date.today()).upper()
quote(dya=date.today())  # wrong
kiln_nb.tool(svae=True)  # wrong
kiln_nb.tool(print, name="say", description="Say it.").as_openai()
kiln_nb.scorer(scores={"a": "pass_fial"})  # wrong
exact.score_rows("rows.csv", workers=2, sheet="A", ray=True).scores
exact.score_rows("rows.csv", worker=2)  # wrong
Runner().score_rows("exact", [], out="run.jsonl", ray=True).scores
Runner().score_rows("exact", [], overwirte=True)  # wrong
rollout(Runner(), "ollama:qwen3", [], k=4, max_tool_iters=3, separator=";")
rollout(Runner(), "ollama:qwen3", [], max_tool_iter=3)  # wrong
kiln_nb.rollout("ollama:qwen3", [], tools=[quote], system_prompt="Be brief.")
kiln_nb.rollout("ollama:qwen3", [], tool=[quote])  # wrong
"""


def test_pyright_finds_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [peer_python("pyright"), "-m", "pyright", "--outputjson"]
    command += ["--pythonpath", sys.executable, "program.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    errors = [e for e in json.loads(ran.stdout)["generalDiagnostics"] if e["severity"] == "error"]
    wrong = {number for number, line in enumerate(PROGRAM.split("\n")) if "# wrong" in line}
    assert {error["range"]["start"]["line"] for error in errors} == wrong, errors


def test_the_typed_options_are_those_that_score_rows_takes():
    parameters = inspect.signature(score_rows).parameters.values()
    options = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert ScoreOptions.__optional_keys__ == options - {"executor"}
