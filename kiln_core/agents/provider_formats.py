"""Write a tool's definition in the form that a provider's API takes."""

from copy import deepcopy
from typing import Any

from kiln_core.store import CodeTool


def as_openai(tool: CodeTool, *, responses: bool = False) -> dict[str, Any]:
    """Return an item of `tools` for Chat Completions, or with `responses` for the Responses API."""
    function = {
        "name": tool.tool_function_name,
        "description": tool.tool_description,
        "parameters": deepcopy(tool.parameters_schema),
    }
    if responses:  # That API is strict unless told, which makes optional parameters required.
        return {"type": "function", **function, "strict": False}
    return {"type": "function", "function": function}


def as_anthropic(tool: CodeTool) -> dict[str, Any]:
    """Return an item of `tools` for the Messages API."""
    return {
        "name": tool.tool_function_name,
        "description": tool.tool_description,
        "input_schema": deepcopy(tool.parameters_schema),
    }
