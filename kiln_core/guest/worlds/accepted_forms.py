"""Tool names and schemas in a form that OpenAI, Anthropic and Gemini all accept.

One tool that a provider refuses fails the whole request. OpenAI and Anthropic allow a name of 64
letters, digits, underscores and dashes. Gemini wants it to start with a letter or an underscore,
and documents no dash for an argument. Anthropic checks a schema against JSON Schema 2020-12, and
OpenAI and Gemini want `items` on every array.
"""

import re
import zlib
from collections.abc import Iterable
from typing import Any

LONGEST_NAME = 64
NOT_IN_TOOL_NAME = re.compile(r"[^A-Za-z0-9_-]")
NOT_IN_ARGUMENT_NAME = re.compile(r"[^A-Za-z0-9_]")
_HOLD_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "not", "additionalProperties")
_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs")


def accepted_names(names: Iterable[str], forbidden: re.Pattern[str]) -> dict[str, str]:
    """Map each name to a distinct one that providers accept, which is itself where possible."""
    cleaned = {name: re.sub("^(?![A-Za-z_])", "_", forbidden.sub("_", name)) for name in names}
    wanted = list(cleaned.values())
    for name, clean in cleaned.items():
        is_ambiguous = clean != name and (wanted.count(clean) > 1 or not name.isascii())
        if is_ambiguous or len(clean) > LONGEST_NAME:
            checksum = f"_{zlib.crc32(name.encode(errors='replace')):08x}"
            cleaned[name] = clean[: LONGEST_NAME - len(checksum)] + checksum
    return cleaned


def accepted_schema(schema: Any) -> Any:
    """Return a schema that providers accept, and that allows the same values."""
    if isinstance(schema, list):
        return list(map(accepted_schema, schema))
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            result[key] = accepted_schema(value)
        elif key in _HOLD_SCHEMAS_BY_NAME:
            result[key] = {name: accepted_schema(each) for name, each in value.items()}
    result.pop("discriminator", None)  # It points into the OpenAPI document, which is not sent.
    if not isinstance(examples := result.get("examples", []), list):
        given = examples.values() if isinstance(examples, dict) else [examples]
        result["examples"] = [e.get("value", e) if isinstance(e, dict) else e for e in given]
    if result.get("type") == "array" and "items" not in result:
        members = result.get("prefixItems", [])  # Those of a tuple.
        kinds = [each for number, each in enumerate(members) if each not in members[:number]]
        result["items"] = {"anyOf": kinds} if len(kinds) > 1 else next(iter(kinds), {})
    return result
