"""Wrap a tool in a Python function, from which agent frameworks read its real schema.

Pydantic AI, Strands and LangChain all build a pydantic model from a function's annotations. Each
annotation here is a class that gives pydantic the parameter's own schema and validates nothing: the
runner checks the arguments, uncoerced, as it does for every other caller.
"""

import inspect
import keyword
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from pydantic_core import core_schema

from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Fault
from kiln_core.base.json_schema import pointed_at
from kiln_core.calls.results import CallResult
from kiln_core.store import CodeTool
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

MAX_SCHEMA_NODES = 100_000
RESERVED = {
    "Strands": {"self", "cls", "agent", "model_config"},
    "LangChain": {"self", "config", "callbacks", "run_manager", "args", "kwargs", "model_config"},
}
PYTHON_TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "array": list,
    "object": dict,
}


def as_function(runner: "Engine", tool: CodeTool | str) -> Callable[..., str]:
    """Return a function that calls the tool in the sandbox and gives the text that a model gets.

    As in Kiln, a tool's failure is returned as text, so the model can correct itself. Only a
    failure of the sandbox itself is raised.
    """
    if isinstance(tool, str):
        tool = runner.find_tool(tool)
    schema = tool.parameters_schema
    required = schema.get("required", [])
    properties = _inlined(schema).get("properties", {})
    parameters = [
        _parameter(tool, name, properties.get(name, {}), name in required)
        for name in dict.fromkeys([*properties, *required])
    ]
    for framework, reserved in RESERVED.items():
        for name in sorted(reserved & properties.keys()):
            warnings.warn(
                f"{framework} keeps the parameter name {name!r} for itself, and would not pass it "
                f"to {tool.key}. To use {framework}, rename it.",
                stacklevel=2,
            )
    # A framework passes None for an optional parameter that the model left out.
    unset = {p.name for p in parameters if p.default is None}

    def function(**arguments: Any) -> str:
        given = {k: v for k, v in arguments.items() if v is not None or k not in unset}
        result = runner.call(tool, given)
        if result.fault is Fault.MACHINERY:
            result.raise_for_failure()
        return text_for_model(result)

    function.__name__ = function.__qualname__ = tool.tool_function_name
    function.__doc__ = _docstring(tool.tool_description, properties)
    function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": str}
    function.__signature__ = inspect.Signature(parameters, return_annotation=str)  # type: ignore[attr-defined]
    return function


def text_for_model(result: CallResult) -> str:
    """Return a call's output, or why it failed. A traceback would show the model the source."""
    if result.output is not None:
        return result.output
    return mask(f"The tool {result.artifact.key} failed. {result.error}")


def _parameter(tool: CodeTool, name: str, schema: Any, required: bool) -> inspect.Parameter:
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise KilnError(
            f"{tool.key}'s parameter {name!r} cannot be a parameter of a function that agents "
            "take. Rename it, or give the agent the tool's definition or `kiln-nb serve`."
        )
    schema = schema if isinstance(schema, dict) else {}
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else schema.get("default"),
        annotation=_annotation(schema),
    )


def _annotation(schema: dict[str, Any]) -> type:
    kind = schema.get("type")
    base = PYTHON_TYPES.get(kind, object) if isinstance(kind, str) else object
    hooks = {
        "__module__": "builtins",  # So that a signature reads `city: str`.
        "__get_pydantic_core_schema__": classmethod(lambda *_: core_schema.any_schema()),
        "__get_pydantic_json_schema__": classmethod(lambda *_: deepcopy(schema)),
    }
    return type("bool" if kind == "boolean" else base.__name__, (base,), hooks)


def _docstring(description: str, properties: dict[str, Any]) -> str:
    """Write the function's docstring, the only place where Strands reads parameter descriptions."""
    lines = [
        f"    {name}: {' '.join(schema['description'].split())}"
        for name, schema in properties.items()
        if isinstance(schema, dict) and schema.get("description")
    ]
    return "\n".join([description, "", "Args:", *lines]) if lines else description


def _inlined(root: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with its references expanded, as a parameter's schema must stand alone.

    A type that contains itself is expanded once, and accepts anything below that.
    """
    nodes = 0

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        nonlocal nodes
        if (nodes := nodes + 1) > MAX_SCHEMA_NODES:
            raise KilnError(f"Spelled out, this schema has over {MAX_SCHEMA_NODES:,} parts.")
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        inlined = {key: inline(value, within) for key, value in node.items() if key != "$defs"}
        if not isinstance(reference := node.get("$ref"), str):
            return inlined
        del inlined["$ref"]
        target = pointed_at(root, reference)
        if reference in within or not isinstance(target, dict):
            return inlined
        return inline(target, (*within, reference)) | inlined

    result: dict[str, Any] = inline(root, ("#",))
    return result
