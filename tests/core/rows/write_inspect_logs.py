"""Run by the real Inspect AI: writes one evaluation in both of its formats, with its mock model."""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageUser,
    ContentImage,
    ContentReasoning,
    ContentText,
    ModelOutput,
    get_model,
)
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolError, tool

PICTURE = "data:image/png;base64," + "iVBORw0KGgo" * 40


@tool
def add():
    async def execute(a: int, b: int):
        """Add two numbers.

        Args:
            a: The first.
            b: The second.
        """
        if a < 0:
            raise ToolError("No negative numbers.")
        return a + b

    return execute


def reply(messages, *_):
    last = messages[-1]
    if last.role == "tool":
        parts = [ContentReasoning(reasoning="Let me see."), ContentText(text=f"It is {last.text}")]
        return ModelOutput.from_content("mockllm", parts)
    if "crash" in last.text:
        raise RuntimeError("the model fell over")
    if "plus" in last.text:
        a, _, b = last.text.split()
        return ModelOutput.for_tool_call("mockllm", "add", {"a": int(a), "b": int(b)})
    return ModelOutput.from_content("mockllm", "Größe " * 60)


shown = [ContentText(text="What is this?"), ContentImage(image=PICTURE)]
samples = [
    Sample(id=1, input="2 plus 3", target="5", metadata={"topic": "sums", "output": "mine"}),
    Sample(id=2, input="-1 plus 1", target=["0", "zero"], metadata={"topic": "sums"}),
    Sample(
        id=3,
        input=[ChatMessageSystem(content="Be brief."), ChatMessageUser(content=shown)],
        target="a cat",
        metadata={"topic": "pictures"},
    ),
    Sample(id=10, input="crash", target="x"),
]
[log] = eval(
    Task(dataset=samples, solver=[use_tools(add()), generate()], scorer=includes(), epochs=2),
    model=get_model("mockllm/model", custom_outputs=reply),
    display="none",
    fail_on_error=False,
    log_dir=f"{sys.argv[1]}/logs",
    log_realtime=False,
)
write_eval_log(log, f"{sys.argv[1]}/log.json", format="json")
print(json.dumps([log.location, log.results.scores[0].metrics["accuracy"].value]))
