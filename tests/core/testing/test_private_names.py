"""Two shortcuts use private names of pytest and asyncio. Tests still run when those are gone."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import _pytest
import pytest

from kiln_core import CodeTool, testing

CODE = "def run():\n    return 1\n"
SESSION = f"""
import json
from kiln_sandbox import surface

class Outside:
    def call(self, topic, unnamed, details):
        if topic == "case":
            outcomes.append(details["outcome"])
        return "null"

outcomes = []
surface.use_bridge(Outside())
from kiln_core.testing.run import prepared, sandboxed

tests = b"import tool\\ndef test_a(): assert tool.run() == 1\\ndef test_b(): assert tool.run() == 2"
files = {{"home/tool.py": {CODE.encode()!r}, "home/test_tool.py": tests}}
sandboxed.main({{}}, "tool", "home", files, ["test_tool.py"], None, [], {{}})
print(json.dumps([prepared.PREPARED is not None, outcomes]))
"""


@pytest.mark.parametrize("renamed", [None, "_prepareconfig", "_rootpath"])
def test_saved_tests_run_after_pytest_renames_a_private_name(renamed, tmp_path):
    environment = dict(os.environ)
    if renamed:
        copy = shutil.copytree(Path(_pytest.__file__).parent, tmp_path / "newer" / "_pytest")
        for file in copy.rglob("*.py"):
            if renamed in (text := file.read_text("utf-8")):
                file.write_text(text.replace(renamed, f"{renamed}_2"), "utf-8")
        environment["PYTHONPATH"] = str(copy.parent)
    printed = subprocess.check_output(
        [sys.executable, "-c", SESSION], cwd=tmp_path, env=environment
    )
    assert json.loads(printed) == [renamed is None, ["passed", "failed"]]


def test_inline_tests_can_run_a_loop_after_asyncio_renames_a_private_name(runner, monkeypatch):
    tool = CodeTool(
        name="One",
        tool_function_name="one",
        tool_description="Give 1.",
        parameters_schema={"type": "object", "properties": {}},
        code=CODE,
    )
    tests = "import asyncio\ndef test_it(): assert asyncio.run(asyncio.sleep(0, 1)) == 1"

    async def in_a_kernel():
        return testing.run_inline(runner, tool, tests)

    monkeypatch.delattr(asyncio, "_set_running_loop")
    assert asyncio.run(in_a_kernel()).summary == "1 passed"
