"""Time Kiln's engine on the tools given as JSON: {name: code}."""

import asyncio
import json
import statistics
import sys
import time

from kiln_ai.datamodel import Project
from kiln_ai.datamodel.code_tool import CodeTool
from kiln_ai.tools.code_tool import PythonCodeTool


def engine(code):
    project = Project(name="Benchmark")
    tool = CodeTool(
        name="Tool",
        tool_function_name="tool",
        tool_description="A tool.",
        parameters_schema={"type": "object", "properties": {}},
        tool_allowlist=["kiln_tool::add_numbers"],
        code=code,
        parent=project,
    )
    return PythonCodeTool(tool, project)


async def call(tool, **arguments):
    started = time.perf_counter()
    result = await tool.run(**arguments)
    assert not result.is_error, result.output
    return time.perf_counter() - started, result.output


async def main(tools):
    async def median(name, count, **arguments):
        tool = engine(tools[name])
        return statistics.median([(await call(tool, **arguments))[0] for _ in range(count)])

    figures = {name: await median(name, 15, a=1, b=2) for name in ("trivial", "os")}
    for name in ("httpx", "pandas"):
        figures[name] = await median(name, 5, a=1, b=2)
    figures["large"] = await median("large", 3, text="x" * 10_000_000)
    figures["nested"] = float((await call(engine(tools["nested"]), count=200))[1])
    started = time.perf_counter()
    await asyncio.gather(*(call(engine(tools["trivial"]), a=1, b=2) for _ in range(48)))
    figures["at once"] = 48 / (time.perf_counter() - started)
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
