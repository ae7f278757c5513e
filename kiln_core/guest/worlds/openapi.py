"""One tool for each operation of an OpenAPI document.

Models are trained on the names, schemas and descriptions that AgentWorldModel's own servers
publish. So ours have the same form, except where that would refuse or lose a valid argument.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators

from kiln_core.guest.worlds import accepted_forms

Schema = dict[str, Any]

METHODS = ("get", "post", "put", "delete", "patch")
_NULL = {"type": "null"}
_COMPONENT = "#/components/schemas/"
_ANY_TEXT = {
    "description": "Successful Response",
    "content": {"text/plain": {"schema": {"type": "string"}}},
}
"""What FastAPI documents for a PlainTextResponse. It would tell a model nothing."""
_EXAMPLES = {"integer": 1, "number": 1.0, "boolean": True}
_FORMATS = {
    "date-time": "2023-01-01T00:00:00Z",
    "date": "2023-01-01",
    "email": "user@example.com",
    "uri": "https://example.com",
}


def _check_pattern(validator: Any, *given: Any) -> Iterator[ValidationError]:
    """Leave a pattern that only pydantic can read, such as `\\p{L}`, for the app to check."""
    with suppress(re.error):
        yield from Draft202012Validator.VALIDATORS["pattern"](validator, *given)


_Validator = validators.extend(Draft202012Validator, {"pattern": _check_pattern})  # type: ignore[no-untyped-call]


class Target(NamedTuple):
    """Where an argument goes in a request, and what the app calls it there."""

    place: str
    """One of "path", "query", "header", "field" (of the body) and "body" (all of it)."""
    name: str


class _Argument(NamedTuple):
    target: Target
    schema: Schema
    is_required: bool


@dataclass
class Operation:
    """An endpoint, as a tool."""

    name: str
    operation_id: str
    """The name in the app, which differs from `name` if a provider would refuse it."""
    method: str
    path: str
    description: str
    schema: Schema
    targets: dict[str, Target]
    """Where each argument goes. Any other argument is a field of the body."""
    renamed: dict[str, str]
    """The published name of each argument whose own name a provider would refuse."""
    needs_body: bool
    is_form: bool
    obstacle: str | None
    """Why no call that follows the schema can succeed."""

    def __post_init__(self) -> None:
        self.validator = _Validator(self.schema)


def operations(document: Schema) -> dict[str, Operation]:
    """Return the document's operations, by the names of their tools."""
    components = document.get("components", {}).get("schemas", {})
    found = {
        details["operationId"]: (method, path, details)
        for path, by_method in document.get("paths", {}).items()
        for method, details in by_method.items()
        if method in METHODS and details.get("operationId")
    }
    names = accepted_forms.accepted_names(found, accepted_forms.NOT_IN_TOOL_NAME)
    return {name: _operation(name, *found[given], components) for given, name in names.items()}


class _Inliner:
    """A function that replaces references with their models. Recursive ones go in `definitions`."""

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


def _operation(name: str, method: str, path: str, details: Schema, components: Schema) -> Operation:
    inline = _Inliner(components)
    parameters, body = inline(details.get("parameters", [])), details.get("requestBody", {})
    media_type, content = next(iter(body.get("content", {}).items()), ("", None))
    needs_body = bool(body.get("required"))
    arguments = {
        each["name"]: _url_argument(each)
        for place in ("path", "query")
        for each in parameters
        if each["in"] == place
    }
    in_body, others = (
        _body_arguments(inline(content.get("schema", {})), needs_body) if content else ([], None)
    )
    taken = {*arguments, *(each.target.name for each in in_body)}
    for argument in in_body:
        if (key := argument.target.name) in arguments:
            while key in taken:
                key = f"body_{key}"
            taken.add(key)
        arguments[key] = argument
    names = accepted_forms.accepted_names(arguments, accepted_forms.NOT_IN_ARGUMENT_NAME)
    schema: Schema = {
        "type": "object",
        "properties": {names[key]: each.schema | {"title": key} for key, each in arguments.items()},
        "title": f"{name}Arguments",
    }
    if required := [names[key] for key, each in arguments.items() if each.is_required]:
        schema["required"] = required
    if others:
        schema["additionalProperties"] = others
    if inline.definitions:
        schema["$defs"] = inline.definitions
    heading = [details.get("summary") or f"{method.upper()} {path}", details.get("description")]
    if heading[1] and heading[0] == details["operationId"]:  # A model is told the name already.
        del heading[0]
    description = "\n\n".join(filter(None, heading))
    if (responses := details.get("responses", {})).get("200") != _ANY_TEXT:
        description += _responses(responses, _Inliner(components))
    headers = {p["name"]: Target("header", p["name"]) for p in parameters if p["in"] == "header"}
    return Operation(
        name=name,
        operation_id=details["operationId"],
        method=method.upper(),
        path=path,
        description=description,
        schema=accepted_forms.accepted_schema(schema),
        targets=headers | {names[key]: each.target for key, each in arguments.items()},
        renamed={key: published for key, published in names.items() if key != published},
        needs_body=needs_body,
        is_form="form" in media_type,
        obstacle=_obstacle(parameters, media_type),
    )


def _obstacle(parameters: list[Schema], media_type: str) -> str | None:
    for each in parameters:
        if each.get("required") and each["in"] not in ("path", "query"):
            advice = "Make that a query parameter, or give a default."
            return f"It needs the {each['in']} {each['name']}. {advice}"
    if media_type.startswith("multipart/"):
        return "It takes an upload, which a tool cannot send. Take a pydantic model instead."
    return None


def _url_argument(parameter: Schema) -> _Argument:
    schema, is_required = dict(parameter.get("schema", {})), bool(parameter.get("required"))
    if parameter.get("description"):
        schema["description"] = parameter["description"]
    # A URL cannot hold null. Leaving the argument out means the same only if None is its default.
    if is_required or "default" in schema:
        schema = _without_null(schema)
    if not schema.keys() & {"type", "anyOf", "oneOf", "enum", "$ref"}:
        schema["type"] = "string"
    return _Argument(Target(parameter["in"], parameter["name"]), schema, is_required)


def _body_arguments(body: Schema, is_required: bool) -> tuple[list[_Argument], Any]:
    """Return the arguments that make up a body, and the schema of any other fields that it takes.

    Each field of an object is an argument. Any other body, such as a list, is the argument `body`.
    """
    model = _without_null(body)
    if model.get("type") != "object" and model.keys() & {"type", "anyOf", "oneOf", "enum"}:
        return [_Argument(Target("body", "body"), body, is_required)], None
    required = model.get("required", ()) if is_required else ()
    fields = [
        _Argument(Target("field", name), schema, name in required)
        for name, schema in model.get("properties", {}).items()
    ]
    return fields, None if fields else model.get("additionalProperties")


def _without_null(schema: Schema) -> Schema:
    if _NULL not in schema.get("anyOf", ()):
        return schema
    options = [option for option in schema["anyOf"] if option != _NULL]
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    return (options[0] if len(options) == 1 else {"anyOf": options}) | rest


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
