"""Turn 7.0 into 7 where a schema asks for an integer. JSON Schema accepts both; code may not."""

from collections.abc import Iterator
from typing import Any

from kiln_core.base.json_schema import pointed_at

Schema = dict[str, Any]


def with_integers(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return valid arguments with an int for each float where only an integer is allowed."""
    converted: dict[str, Any] = _converted(arguments, [schema], schema)
    return converted


def _converted(value: Any, schemas: list[Any], root: Schema) -> Any:
    if not _has_whole_float(value):
        return value
    choices = [choice for schema in schemas for choice in _choices(schema, root, set())]
    if isinstance(value, float):
        types = {name for choice in choices for name in _types(choice)}
        return int(value) if "integer" in types and "number" not in types else value
    if not choices:
        return value
    if isinstance(value, dict):
        return {
            key: _converted(item, [_of_key(choice, key) for choice in choices], root)
            for key, item in value.items()
        }
    return [
        _converted(item, [_of_index(choice, index) for choice in choices], root)
        for index, item in enumerate(value)
    ]


def _has_whole_float(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_whole_float, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and value.is_integer()


def _choices(schema: Any, root: Schema, followed: set[str]) -> Iterator[Schema]:
    """Yield a schema, and those that it refers to or is a union of."""
    if not isinstance(schema, dict):
        return
    yield schema
    parts = [part for keyword in ("anyOf", "oneOf", "allOf") for part in schema.get(keyword, ())]
    if (reference := schema.get("$ref")) and reference not in followed:
        followed.add(reference)
        parts.append(pointed_at(root, reference))
    for part in parts:
        yield from _choices(part, root, followed)


def _types(schema: Schema) -> list[str]:
    if named := schema.get("type"):
        return [named] if isinstance(named, str) else list(named)
    listed = schema.get("enum", [schema.get("const")])
    return [{int: "integer", float: "number"}.get(type(each), "") for each in listed]


def _of_key(schema: Schema, key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _of_index(schema: Schema, index: int) -> Any:
    first = schema.get("prefixItems", [])
    return first[index] if index < len(first) else schema.get("items")
