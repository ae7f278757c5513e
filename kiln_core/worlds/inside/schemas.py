"""One tool for each operation of an OpenAPI document.

Models are trained on these exact names, schemas and descriptions, so their form follows what
AgentWorldModel's own servers publish.
"""

import json
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator

Schema = dict[str, Any]

METHODS = ("get", "post", "put", "delete", "patch")
_COMPONENT = "#/components/schemas/"
_EXAMPLES = {"integer": 1, "number": 1.0, "boolean": True}
_FORMATS = {
    "date-time": "2023-01-01T00:00:00Z",
    "date": "2023-01-01",
    "email": "user@example.com",
    "uri": "https://example.com",
}


@dataclass
class Operation:
    name: str
    method: str
    path: str
    description: str
    schema: Schema
    places: dict[str, str]
    """"path", "query" or "header", by argument. Any other argument goes in the body."""
    obstacle: str | None
    """Why no call that follows the schema can succeed."""

    def __post_init__(self) -> None:
        self.validator = Draft202012Validator(self.schema)


def operations(document: Schema) -> dict[str, Operation]:
    components = document.get("components", {}).get("schemas", {})
    found = (
        _operation(method, path, details, components)
        for path, by_method in document.get("paths", {}).items()
        for method, details in by_method.items()
        if method in METHODS and details.get("operationId")
    )
    return {operation.name: operation for operation in found}


class _Inliner:
    """Puts each model in place of its reference. One that contains itself goes in `definitions`."""

    def __init__(self, components: Schema) -> None:
        self.components = components
        self.definitions: Schema = {}

    def __call__(self, node: Any, inside: tuple[str, ...] = ()) -> Any:
        if isinstance(node, list):
            return [self(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        reference = node.get("$ref")
        name = reference.removeprefix(_COMPONENT) if isinstance(reference, str) else None
        if name not in self.components:
            return {key: self(value, inside) for key, value in node.items()}
        beside = {key: value for key, value in node.items() if key != "$ref"}
        if name not in inside:
            return self(beside | self.components[name], (*inside, name))
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self(self.components[name], (name,))
        return beside | {"$ref": f"#/$defs/{name}"}


def _operation(method: str, path: str, details: Schema, components: Schema) -> Operation:
    inline, name = _Inliner(components), details["operationId"]
    parameters = inline(details.get("parameters", []))
    arguments = [each for place in ("path", "query") for each in parameters if each["in"] == place]
    obstacles = [
        f"It needs the {each['in']} {each['name']}. Make that a query parameter, or give a default."
        for each in parameters
        if each.get("required") and each not in arguments
    ]
    for media_type, content in list(details.get("requestBody", {}).get("content", {}).items())[:1]:
        body = inline(content.get("schema", {}))
        if details["requestBody"].get("required"):
            obstacles += _body_obstacles(media_type, body, [each["name"] for each in arguments])
        arguments += [
            {"name": key, "schema": schema, "required": key in body.get("required", ())}
            for key, schema in body.get("properties", {}).items()
        ]
    schema: Schema = {
        "type": "object",
        "properties": {each["name"]: _property(each) for each in arguments},
        "title": f"{name}Arguments",
    }
    if required := [each["name"] for each in arguments if each.get("required")]:
        schema["required"] = list(dict.fromkeys(required))
    if inline.definitions:
        schema["$defs"] = inline.definitions
    heading = [details.get("summary") or f"{method.upper()} {path}", details.get("description")]
    description = "\n\n".join(filter(None, heading))
    description += _responses(details.get("responses", {}), _Inliner(components))
    places = {each["name"]: each["in"] for each in parameters if each["in"] != "cookie"}
    return Operation(
        name, method.upper(), path, description, schema, places, next(iter(obstacles), None)
    )


def _body_obstacles(media_type: str, body: Schema, taken: list[str]) -> list[str]:
    if "form" in media_type:
        return ["It needs a form, and a tool sends JSON. Take a pydantic model instead."]
    if (kind := body.get("type", "object")) != "object":
        return [f"Its body is a bare {kind}, and a tool sends an object. Use Body(embed=True)."]
    return [
        f"Its body needs {name}, but that argument goes in the URL. Rename one of the two."
        for name in body.get("required", ())
        if name in taken
    ]


def _property(argument: Schema) -> Schema:
    schema: Schema = argument.get("schema", {}) | {"title": argument["name"]}
    if argument.get("description"):
        schema["description"] = argument["description"]
    options = schema.get("anyOf", [])
    types = {option.get("type") for option in options} - {None, "null"}
    # Naming one type would refuse the other members of a union.
    if len(types) < 2 and not any("$ref" in option for option in (schema, *options)):
        schema.setdefault("type", types.pop() if types else "string")
    return schema


def _responses(responses: Schema, inline: _Inliner) -> str:
    successes = sorted(code for code in responses if code.isdigit() and code.startswith("2"))
    text = "\n\n### Responses:\n" if responses else ""
    for code in successes[:1] or responses:
        text += f"\n**{code}**: {responses[code].get('description', '')}"
        text += " (Success Response)" if successes else ""
        for media_type, content in responses[code].get("content", {}).items():
            if "schema" not in content:
                continue
            text += f"\nContent-Type: {media_type}"
            given = (e["value"] for e in content.get("examples", {}).values() if "value" in e)
            example = next(given, content.get("example")) or _example(inline(content["schema"]))
            if example:
                text += f"\n\n**Example Response:**\n```json\n{json.dumps(example, indent=2)}\n```"
    return text


def _example(schema: Any) -> Any:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind == "object":
        members = {name: _example(each) for name, each in schema.get("properties", {}).items()}
        return {name: value for name, value in members.items() if value is not None}
    if kind == "array":
        return [] if (item := _example(schema.get("items"))) is None else [item]
    if kind == "string":
        return _FORMATS.get(schema.get("format")) or schema.get("title", "string")
    return _EXAMPLES.get(str(kind))
