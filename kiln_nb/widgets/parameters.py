"""A tool's parameters, edited as rows or as JSON Schema. Neither way loses what the other says."""

from __future__ import annotations

import keyword
from itertools import count
from typing import Any

from kiln_core.validation import schema_problem
from kiln_nb.widgets.inputs import as_json, parse_json
from kiln_nb.widgets.page import FieldError, Page

Schema = dict[str, Any]
JSON_FIELD = "parameters_schema"
TYPES = {
    "string": "Text",
    "integer": "Integer",
    "number": "Number",
    "boolean": "Switch",
    "choice": "Choice",
    "array": "List",
    "object": "Object",
}
CUSTOM = "custom"


def type_of(schema: Any) -> str:
    """The row type that says all there is to say about a parameter's type, or CUSTOM."""
    if not isinstance(schema, dict):
        return CUSTOM
    if "enum" in schema:
        listable = all(isinstance(c, str) and c == c.strip() != "" for c in schema["enum"])
        return "choice" if listable and "," not in "".join(schema["enum"]) else CUSTOM
    type = schema.get("type")
    return type if isinstance(type, str) and type in TYPES else CUSTOM


class Parameters:
    def __init__(self, page: Page, schema: Schema) -> None:
        self.page = page
        self.as_text = False
        self._numbers = count(1)
        self.load(schema)

    def load(self, schema: Schema) -> None:
        self._whole = schema
        #: Each row's prefix in the page's values, and the schema that it was read from.
        self.rows: dict[str, Any] = {}
        self.page.values[JSON_FIELD] = as_json(schema, 2)
        for name, own in schema["properties"].items():
            self._add(name, own, name in schema.get("required", []))

    def _add(self, name: str, schema: Any, required: bool) -> str:
        row = f"parameter {next(self._numbers)}"
        self.rows[row] = schema
        said, type = schema if isinstance(schema, dict) else {}, type_of(schema)
        self.page.values |= {
            f"{row} name": name,
            f"{row} type": type,
            f"{row} description": " ".join(said.get("description", "").split()),
            f"{row} required": required,
            f"{row} choices": ", ".join(said["enum"]) if type == "choice" else "",
        }
        return row

    def types(self, row: str) -> list[tuple[str, str]]:
        return [*TYPES.items(), *[(CUSTOM, "As in JSON")] * (type_of(self.rows[row]) == CUSTOM)]

    def schema(self) -> Schema:
        return self._from_text() if self.as_text else self._from_rows()

    def _from_text(self) -> Schema:
        schema = parse_json(JSON_FIELD, self.page.values[JSON_FIELD])
        if not (isinstance(schema, dict) and isinstance(schema.get("properties"), dict)):
            raise FieldError(JSON_FIELD, 'It needs "type": "object" and "properties" (or {}).')
        if problem := schema_problem(schema):
            raise FieldError(JSON_FIELD, problem)
        return schema

    def _from_rows(self) -> Schema:
        values, properties, required = self.page.values, {}, []
        for row, original in self.rows.items():
            field = f"{row} name"
            name = values[field].strip()
            if not name and not values[f"{row} description"]:
                continue
            is_new = name not in self._whole["properties"]
            if is_new and (not name.isidentifier() or keyword.iskeyword(name)):
                raise FieldError(field, "Give it a name that Python accepts, such as max_words.")
            if name in properties:
                raise FieldError(field, f"Another parameter is named {name}.")
            properties[name] = self._row_schema(row, original)
            required += [name] * bool(values[f"{row} required"])
        before = self._whole.get("required", [])
        required += [name for name in before if name not in self._whole["properties"]]
        changed = {} if set(required) == set(before) else {"required": required}
        return self._whole | {"properties": properties} | changed

    def _row_schema(self, row: str, original: Any) -> Any:
        values = self.page.values
        type, description = values[f"{row} type"], values[f"{row} description"].strip()
        said = original if isinstance(original, dict) else {}
        if type == type_of(original):
            schema = dict(said)
        else:
            schema = {"type": "string" if type == "choice" else type}
        if type == "choice":
            choices = [choice.strip() for choice in values[f"{row} choices"].split(",")]
            schema["enum"] = list(dict.fromkeys(filter(None, choices)))
            if not schema["enum"]:
                raise FieldError(f"{row} choices", "List the choices, with commas between.")
        if description == " ".join(said.get("description", "").split()):
            description = said.get("description", "")
        if description:
            schema["description"] = description
        elif said.get("description"):
            schema.pop("description", None)
        return schema or (original if original is not None and not said else {})

    def on_add(self) -> None:
        self.page.focus = f"{self._add('', {'type': 'string'}, True)} name"

    def on_remove(self, row: str) -> None:
        self.rows.pop(row, None)

    def on_switch(self) -> None:
        self.load(self.schema())
        self.as_text = not self.as_text
