"""A tool's parameters, edited as rows or as JSON Schema. Neither way loses what the other says."""

from __future__ import annotations

import keyword
from typing import Any

from kiln_core.base.json_schema import schema_problem
from kiln_nb.widgets.inputs import as_json, parse_json
from kiln_nb.widgets.page import FieldError, Page

Schema = dict[str, Any]
JSON_FIELD = "parameters_schema"
AS_TEXT = "schema as text"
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
    """Return the row type that says all there is to say about a parameter's type, or CUSTOM."""
    if not isinstance(schema, dict):
        return CUSTOM
    if "enum" in schema:
        listable = all(
            isinstance(c, str) and c == " ".join(c.split()) != "" for c in schema["enum"]
        )
        return "choice" if listable and "," not in "".join(schema["enum"]) else CUSTOM
    type = schema.get("type")
    return type if isinstance(type, str) and type in TYPES else CUSTOM


def _parts(schema: Any) -> dict[str, Any]:
    said, type = schema if isinstance(schema, dict) else {}, type_of(schema)
    return {
        "type": type,
        "description": " ".join(said.get("description", "").split()),
        "choices": ", ".join(said["enum"]) if type == "choice" else "",
    }


class Parameters:
    """A tool's parameters, kept wholly in the page's values so as to be restored with them."""

    def __init__(self, page: Page) -> None:
        self.page = page

    @property
    def as_text(self) -> bool:
        return bool(self.page.values[AS_TEXT])

    @property
    def rows(self) -> dict[str, Any]:
        """Each row's prefix in the page's values, and the schema that it was read from."""
        return dict(self.page.values["parameter rows"])

    @property
    def _whole(self) -> Schema:
        return dict(self.page.values["parameters as loaded"])

    def load(self, schema: Schema) -> None:
        values = self.page.values
        values |= {field: "" for field in values if field.startswith("parameter ")}
        values |= {"parameters as loaded": schema, JSON_FIELD: as_json(schema, 2)}
        for name, own in schema["properties"].items():
            self._add(name, own, name in schema.get("required", []))

    def _add(self, name: str, schema: Any, required: bool) -> str:
        row = f"parameter {max((int(row.split()[1]) for row in self.rows), default=0) + 1}"
        parts = _parts(schema) | {"name": name, "required": required}
        self.page.values |= {f"{row} {part}": value for part, value in parts.items()}
        self.page.values["parameter rows"] = self.rows | {row: schema}
        return row

    def types(self, row: str) -> list[tuple[str, str]]:
        """Return the options of a row's list of types."""
        custom = [(CUSTOM, "As in JSON")] if type_of(self.rows[row]) == CUSTOM else []
        return [*TYPES.items(), *custom]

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
            name = values[field]
            name = name if name in self._whole["properties"] else name.strip()
            if not name and not values[f"{row} description"]:
                continue
            is_new = name not in self._whole["properties"]
            if is_new and (not name.isidentifier() or keyword.iskeyword(name)):
                raise FieldError(field, "Give it a name that Python accepts, such as max_words.")
            if name in properties:
                raise FieldError(field, f"Another parameter is named {name}.")
            properties[name] = self._row_schema(row, original)
            required += [name] if values[f"{row} required"] else []
        before = self._whole.get("required", [])
        required += [name for name in before if name not in self._whole["properties"]]
        changed = {} if set(required) == set(before) else {"required": required}
        return self._whole | {"properties": properties} | changed

    def _row_schema(self, row: str, original: Any) -> Any:
        """Return the schema that a row came from, with only the parts that were edited changed."""
        now = {part: self.page.values[f"{row} {part}"] for part in _parts(original)}
        changed = {part for part, before in _parts(original).items() if now[part] != before}
        if not changed:
            return original
        schema = dict(original) if isinstance(original, dict) else {}
        if "type" in changed:
            schema = {key: value for key, value in schema.items() if key == "description"}
            schema = {"type": "string" if now["type"] == "choice" else now["type"]} | schema
        if now["type"] == "choice" and changed & {"type", "choices"}:
            choices = [choice.strip() for choice in now["choices"].split(",")]
            schema["enum"] = list(dict.fromkeys(filter(None, choices)))
            if not schema["enum"]:
                raise FieldError(f"{row} choices", "List the choices, with commas between.")
        if "description" in changed:
            schema["description"] = now["description"].strip()
            if not schema["description"]:
                del schema["description"]
        return schema

    def on_add(self) -> None:
        self.page.focus = f"{self._add('', {'type': 'string'}, True)} name"

    def on_remove(self, row: str) -> None:
        values = self.page.values
        values |= {field: "" for field in values if field.startswith(f"{row} ")}
        values["parameter rows"] = {key: own for key, own in self.rows.items() if key != row}

    def on_switch(self) -> None:
        self.load(self.schema())
        self.page.values[AS_TEXT] = not self.as_text
