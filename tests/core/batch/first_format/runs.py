"""The runs that wrote the files here, with kiln-nb 0.1.0. Only their row counts have grown."""

from pathlib import Path

from kiln_core import CodeScorer, CodeTool, Verifier, World

SCORER = CodeScorer(
    name="exact",
    uses=("tidy",),
    code="""
import os
from kiln import tools
def score(output, reference_data):
    if output == "2": raise ValueError("bad")
    if output == "3": os.environ["LATER_VARIABLE"]
    return {"exact": float(tools.tidy(text=output) == reference_data["answer"])}
""",
)
TIDY = CodeTool(
    name="Tidy",
    tool_function_name="tidy",
    tool_description="Strip a text.",
    parameters_schema={"type": "object", "properties": {"text": {"type": "string"}}},
    code="def run(text):\r\n    return text.strip()\r\n",
)


def score(runner, out, count):
    runner.catalog.drafts["tidy"] = TIDY
    rows = [{"text": str(n), "Answer": str(n or "é")} for n in range(count)]
    return runner.score_rows(SCORER, rows, columns={"output": "text"}, out=out)


def roll(runner, out, k):
    from kiln_core.rollouts import rollout
    from kiln_core.worlds import ScriptedModel, WorldTask

    code = """
from fastapi import FastAPI
app = FastAPI()
@app.get("/time", operation_id="time")
def time(): return "noon"
"""
    check = """
def verify_task_completion(initial_db_path, final_db_path, final_answer):
    return {"result": "complete" if final_answer == "noon" else "others"}
"""
    world = World(name="clock", code=code, seed=Path(__file__).with_name("seed.db").read_bytes())
    task = WorldTask(world=world, verifier=Verifier(name="ask", task="Time?", code=check))
    return rollout(runner, ScriptedModel([("time", {}), "noon"]), [task], k=k, out=out)
