"""Run by the real kiln-ai: it adds to a project, then reports what it finds and runs there."""

import asyncio
import json
import sys
from pathlib import Path

from kiln_ai.adapters.eval.eval_runner import EvalRunner
from kiln_ai.datamodel import Project, Task, TaskOutput, TaskOutputRating, TaskRun
from kiln_ai.datamodel.code_tool import CodeTool
from kiln_ai.datamodel.eval import Eval, EvalConfig
from kiln_ai.datamodel.external_tool_server import ExternalToolServer
from kiln_ai.tools.code_tool import PythonCodeTool


def add_its_own(project):
    CodeTool(
        parent=project,
        name="Twice over",
        description="Notes on 日本語",
        tool_function_name="twice",
        tool_description="Double a number.",
        parameters_schema={"type": "object", "properties": {"a": {"type": "number"}}},
        tool_allowlist=["kiln_tool::add_numbers"],
        code="from kiln import tools\r\ndef run(a):\r\n    return tools.add(a=a, b=a)",
    ).save_to_file()
    task = Task(parent=project, name="Theirs", instruction="Answer")
    task.save_to_file()
    source = {"type": "human", "properties": {"created_by": "test"}}
    output = TaskOutput(output="hello", source=source, rating=TaskOutputRating(value=4))
    TaskRun(parent=task, input="hi", input_source=source, output=output).save_to_file()
    eval = Eval(
        parent=task,
        name="Length",
        splits={"test": {"source": "task_run", "filter_id": "all"}},
        eval_configs_filter_id="all",
        output_scores=[{"name": "Is Long", "type": "five_star"}],
    )
    eval.save_to_file()
    properties = {"type": "code_eval", "code": "def score(output):\n    return {'is_long': 5}\n"}
    EvalConfig(
        parent=eval, name="Their Judge", config_type="v2", properties=properties
    ).save_to_file()
    properties = {"command": "python", "args": ["s.py"], "is_archived": False}
    ExternalToolServer(
        parent=project, name="theirs", type="local_mcp", properties=properties
    ).save_to_file()


async def report(project):
    found = {"tools": {}, "scores": {}, "rewritten": []}
    for tool in project.code_tools():
        if not tool.is_archived:
            result = await PythonCodeTool(tool, project).run(a=2)
            found["tools"][tool.tool_function_name] = result.output
        before = tool.path.read_bytes()
        tool.save_to_file()
        found["rewritten"] += [str(tool.path)] * (tool.path.read_bytes() != before)
    for task in project.tasks():
        for eval in task.evals():
            for config in eval.configs():
                async for _ in EvalRunner([config], None, "eval_config_eval").run():
                    pass
                found["scores"][config.id] = sorted(
                    [run.dataset_id, run.scores] for run in config.runs()
                )
    found["servers"] = sorted(server.name for server in project.external_tool_servers())
    return found


if __name__ == "__main__":
    project = Project.load_from_file(Path(sys.argv[1]))
    add_its_own(project)
    print(json.dumps(asyncio.run(report(project))))
