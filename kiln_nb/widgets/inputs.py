"""A field for each parameter of a JSON Schema, and the arguments that those fields hold."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from kiln_core.base.json_schema import argument_problem
from kiln_nb.widgets.page import FieldError, Page

Control = Literal["text", "number", "switch", "choice", "json"]
CONTROLS: dict[str, Control] = {
    "string": "text",
    "integer": "number",
    "number": "number",
    "boolean": "switch",
}
EXAMPLES = {"string": "text", "integer": 1, "number": 0.5, "boolean": True, "null": None}
# What of a schema can be held against one field. The runner checks the whole.
SINGLY_CHECKED = ("properties", "$defs", "definitions", "$id")


def parse_json(field: str, text: str, expected: str = "JSON") -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"JSON has no {constant}")

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        detail = f" ({error})" if expected == "JSON" and text.strip() else ""
        raise FieldError(field, f"Enter {expected}{detail}.") from None


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


@dataclass(frozen=True)
class Input:
    """The field of one parameter."""

    name: str
    field: str
    control: Control
    type: str
    description: str
    required: bool
    nullable: bool
    choices: list[Any]
    default: str
    example: str
    """JSON of the right shape, with every key of an object."""

    @property
    def tick(self) -> str:
        """The name of the checkbox that says whether it is given, or "" if it must be."""
        return f"give {self.field}" if self.nullable or not self.required else ""

    @property
    def options(self) -> list[tuple[str, str]]:
        plain = all(isinstance(choice, str) for choice in self.choices)
        return [(as_json(choice), choice if plain else as_json(choice)) for choice in self.choices]

    def read(self, typed: Any) -> Any:
        match self.control:
            case "text":
                return typed
            case "switch":
                return bool(typed)
            case "number":
                whole, other = "a whole number, such as 3", "a number, such as 3 or 0.5"
                return parse_json(self.field, typed, whole if self.type == "integer" else other)
            case "choice" if typed not in dict(self.options):
                return self.choices[0]
        return parse_json(self.field, typed)


def _resolved(given: Any, whole: dict[str, Any]) -> dict[str, Any]:
    schema = dict(given) if isinstance(given, dict) else {}
    if str(schema.get("$ref")).startswith("#/$defs/"):
        target = whole.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
        schema = (target if isinstance(target, dict) else {}) | schema
    return schema


def _example(given: Any, whole: dict[str, Any], depth: int = 4) -> Any:
    """Return a value in the shape of a schema, down to this depth."""
    schema = _resolved(given, whole)
    type, options = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    if schema.get("enum"):
        return schema["enum"][0]
    if not depth:
        return "…"
    if options and not type:
        return _example(options[0], whole, depth - 1)
    if type == "array":
        return [_example(schema["items"], whole, depth - 1)] if "items" in schema else [1, "two"]
    if properties := schema.get("properties"):
        return {key: _example(own, whole, depth - 1) for key, own in properties.items()}
    return EXAMPLES.get(str(type), {"key": "value"})


def _input(prefix: str, name: str, whole: dict[str, Any]) -> Input:
    schema = _resolved(whole["properties"][name], whole)
    options = schema.get("anyOf") or schema.get("oneOf") or [schema]
    if isinstance(schema.get("type"), list):
        options = [{"type": type} for type in schema["type"]]
    others = [option for option in options if option != {"type": "null"}]
    if len(others) == 1 and isinstance(others[0], dict):
        schema |= others[0]
    choices = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    type = (
        schema["type"] if isinstance(schema.get("type"), str) else "choice" if choices else "JSON"
    )
    control: Control = "choice" if choices else CONTROLS.get(type, "json")
    default = as_json(schema["default"]) if "default" in schema else ""
    if control == "text" and isinstance(schema.get("default"), str):
        default = schema["default"]  # As it would be typed, with no quotes.
    return Input(
        name,
        f"{prefix} {control} {name}",
        control,
        type,
        str(schema.get("description", "")),
        name in whole.get("required", []),
        len(others) < len(options),
        choices,
        default,
        as_json(_example(schema, whole)) if control == "json" else "",
    )


class Inputs:
    """The fields of one schema, whose values the page holds."""

    def __init__(self, page: Page, schema: dict[str, Any], prefix: str = "argument") -> None:
        self.page, self.schema = page, schema
        self.fields = [_input(prefix, name, schema) for name in schema.get("properties", {})]
        for each in self.fields:
            shows_default = each.control in ("choice", "switch") and each.default
            start = each.default == "true" if each.control == "switch" else each.default
            page.values.setdefault(each.field, start if shows_default else "")

    def edited(self, field: str) -> None:
        """Tick an optional field as given when something is typed into it."""
        for each in self.fields:
            if each.field == field and each.tick:
                self.page.values[each.tick] = self.page.values[field] != ""

    def typed(self) -> dict[str, Any]:
        """Return what each field and each of their checkboxes holds."""
        names = (name for each in self.fields for name in (each.field, each.tick) if name)
        return {name: self.page.values[name] or "" for name in names}

    def read(self) -> dict[str, Any] | None:
        """Return the arguments, or None after putting an error beside each field that is wrong."""
        values, arguments = self.page.values, dict[str, Any]()
        singly = {key: self.schema[key] for key in SINGLY_CHECKED if key in self.schema}
        for each in self.fields:
            if each.tick and not values[each.tick]:
                arguments |= {each.name: None} if each.required else {}
                continue
            with self.page.reporting(each.field):
                arguments[each.name] = value = each.read(values[each.field])
                if problem := argument_problem(singly, {each.name: value}):
                    raise FieldError(each.field, problem)
        return None if any(each.field in self.page.errors for each in self.fields) else arguments
