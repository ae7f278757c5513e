"""Ask a model for JSON that fits a schema, and check that it does."""

import json
import re
from typing import Any

from kiln_core.base.chat_messages import without_thinking
from kiln_core.base.json_schema import argument_problem
from kiln_core.llm.providers import ModelError

FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)
SHAPE_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum"),
    *("title", "description"),
}
STRUCTURE_KEYWORDS = {"$ref", "anyOf", "oneOf", "allOf", "prefixItems", "patternProperties"}


def instruction_for(schema: dict[str, Any]) -> str:
    """Word a schema for the prompt. Many servers use it only as a grammar, and never show it."""
    spelled = json.dumps(schema, ensure_ascii=False)
    return f"Answer with one JSON object, and nothing else, that fits this JSON schema:\n{spelled}"


def checked_json(text: str, schema: dict[str, Any]) -> str:
    """Return the JSON in an answer, or raise a ModelError if it does not fit the schema."""
    for candidate in (text, without_thinking(text)):  # The JSON itself may quote a tag.
        fenced = FENCED.fullmatch(candidate)
        try:
            value = json.loads(fenced[1] if fenced else candidate)
        except (ValueError, RecursionError):
            continue
        if problem := argument_problem(schema, value):
            raise ModelError(f"the answer does not fit the schema: {problem}")
        return json.dumps(value, ensure_ascii=False)
    raise ModelError(f"the answer is not JSON: {text}")


def is_strict(schema: Any) -> bool:
    """Tell whether OpenAI's strict mode is sure to take a schema. It refuses any other."""
    if not isinstance(schema, dict) or "type" not in schema:
        return False
    if schema.keys() - SHAPE_KEYWORDS - {"minimum", "maximum"}:
        return False
    if "array" in schema["type"]:
        return is_strict(schema.get("items"))
    if "object" not in schema["type"]:
        return True
    properties = schema.get("properties", {})
    return (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(properties)
        and all(map(is_strict, properties.values()))
    )


def closed(schema: Any) -> dict[str, Any] | None:
    """Reduce a schema to what Anthropic can enforce, or return None if that would change its shape.

    Anthropic takes only closed objects, and closing an open-ended map would leave it empty.
    """
    if not isinstance(schema, dict) or "type" not in schema or schema.keys() & STRUCTURE_KEYWORDS:
        return None
    kept = {key: value for key, value in schema.items() if key in SHAPE_KEYWORDS}
    if "array" in schema["type"]:
        items = closed(schema.get("items"))
        return items and kept | {"items": items}
    if "object" in schema["type"]:
        properties = {name: closed(each) for name, each in schema.get("properties", {}).items()}
        is_open = schema.get("additionalProperties", False) is not False or not properties
        if is_open or None in properties.values():
            return None
        return kept | {"properties": properties, "additionalProperties": False}
    return kept
