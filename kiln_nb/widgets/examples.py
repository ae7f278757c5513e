"""Code to start from: a typed stub of a tool's parameters, and examples."""

from __future__ import annotations

import keyword
from typing import Any, NamedTuple

from kiln_core.store import SCORE_RANGES
from kiln_nb.widgets.inputs import as_json

PYTHON_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}


def _annotation(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "object"
    if choices := schema.get("enum"):
        if all(isinstance(choice, str | int | None) for choice in choices):
            return f"Literal[{', '.join(map(_literal, choices))}]"
        return "object"
    type = schema.get("type")
    options = [{"type": each} for each in type] if isinstance(type, list) else schema.get("anyOf")
    if options:
        return " | ".join(dict.fromkeys(map(_annotation, options)))
    if type == "array" and schema.get("items"):
        return f"list[{_annotation(schema['items'])}]"
    return PYTHON_TYPES.get(str(type), "object")


def _literal(value: object) -> str:
    return as_json(value) if isinstance(value, str) else repr(value)


def tool_stub(schema: dict[str, Any]) -> str:
    """Write a `run` that takes the schema's parameters, and gives them back."""
    required, needed, optional, names = schema.get("required", []), [], [], []
    for name, own in schema["properties"].items():
        if not name.isidentifier() or keyword.iskeyword(name):
            continue
        names.append(name)
        annotation = _annotation(own)
        default = own.get("default") if isinstance(own, dict) else None
        if name in required:
            needed.append(f"{name}: {annotation}")
        else:
            widened = " | None" if default is None and not annotation.endswith("None") else ""
            optional.append(f"{name}: {annotation}{widened} = {_literal(default)}")
    parameters = needed + optional
    if len(names) < len(schema["properties"]):
        parameters.append("**_others")
    listed = ", ".join(parameters)
    if len(listed) > 60:
        listed = "\n" + "".join(f"    {parameter},\n" for parameter in parameters)
    returned = ", ".join(f'"{name}": {name}' for name in names)
    imports = "from typing import Literal\n\n\n" if "Literal[" in listed else ""
    return f"{imports}def run({listed}) -> dict:\n    return {{{returned}}}\n"


def scorer_stub(scores: dict[str, str], passed: str = "bool(output.strip())") -> str:
    """Write a `score` that gives each score its best value if `passed`, and else its worst."""
    arguments = ["output", *(name for name in ("trace", "reference_data") if name in passed)]
    imports = "import json\n\n\n" if "json." in passed else ""
    lines = [f"{imports}def score({', '.join(arguments)}):"]
    lines += [*([passed] if "passed =" in passed else [f"    passed = {passed}"]), "    return {"]
    for key, type in scores.items():
        if type in SCORE_RANGES:
            worst, best = SCORE_RANGES[type]
            value = f"{best} if passed else {max(worst, 0.0)}"
        else:
            value = "len(output)" if type == "number" else '"good" if passed else "bad"'
        lines.append(f'        "{key}": {value},')
    return "\n".join([*lines, "    }\n"])


SCORER_EXAMPLES = {
    "Match the reference": 'output.strip() == reference_data["answer"].strip()',
    "Keep it short": "len(output.split()) <= 50",
    "Valid JSON": """\
    try:
        json.loads(output)
        passed = True
    except ValueError:
        passed = False""",
    "Called a tool": 'any(message.get("tool_calls") for message in trace or [])',
}


SEED_STUB = "CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT);\n"

WORLD_STUB = '''\
import sqlite3

from fastapi import FastAPI

app = FastAPI()


@app.post("/notes", operation_id="add_note")
def add_note(text: str):
    """Add a note."""
    with sqlite3.connect("world.db") as db:
        return {"id": db.execute("INSERT INTO notes (text) VALUES (?)", (text,)).lastrowid}
'''

VERIFIER_STUB = """\
import sqlite3


def verify_task_completion(initial_db_path, final_db_path, final_answer):
    db = sqlite3.connect(final_db_path)
    is_done = False  # Ask db whether the task was done.
    return {"result": "complete" if is_done else "others"}
"""


class ToolExample(NamedTuple):
    code: str
    uses: tuple[str, ...] = ()


TOOL_EXAMPLES = {
    "Count words": ToolExample('''\
from collections import Counter


def run(text: str, top: int = 3) -> dict:
    """Count the commonest words.

    Args:
        text: The text to count.
        top: How many words to return.
    """
    return dict(Counter(text.lower().split()).most_common(top))
'''),
    "Call another tool": ToolExample(
        '''\
from kiln import tools


def run(numbers: list[float]) -> float:
    """Add up numbers.

    Args:
        numbers: The numbers to add.
    """
    total = 0.0
    for number in numbers:
        total = float(tools.add(a=total, b=number))
    return total
''',
        ("kiln_tool::add_numbers",),
    ),
    "Fetch a page": ToolExample('''\
from urllib.request import urlopen


def run(url: str) -> str:
    """Fetch the start of a web page.

    Args:
        url: An address that starts with https://.
    """
    # Grant it the network, under Access.
    if not url.startswith("https://"):
        raise ValueError("url must start with https://")
    with urlopen(url, timeout=10) as response:
        return response.read(5000).decode(errors="replace")
'''),
}
