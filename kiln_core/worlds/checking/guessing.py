"""Make up a tool's arguments from its schema and the seed, and find wrong ones for a solution's."""

import re
import string
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from kiln_core.worlds.episode_connection import WorldTool

Samples = dict[str, dict[str, list[Any]]]
"""Values from the seed, by table and column."""
Schema = dict[str, Any]
Place = tuple[str | int, ...]
"""The keys that lead to one value among a call's arguments."""

TRIES = 5
DEEPEST = 4
GUESS = "example"
"""The text that is sent where neither the schema nor the seed suggests any."""
IS_ID = re.compile(r"(^|_)(id|uuid)s?$|[a-z]Ids?$")
_IS_UNIQUE = re.compile(r"(name|title|e?mail|slug|code|key|sku|number|label|token|url)$")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_BY_FORMAT = {
    "date": "2026-03-01",
    "date-time": "2026-03-01T12:00:00",
    "time": "12:00:00",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000001",
}
_ALPHABETS = string.ascii_lowercase, string.ascii_uppercase, string.digits
_SHIFTED = str.maketrans("".join(_ALPHABETS), "".join(a[3:] + a[:3] for a in _ALPHABETS))


class NoValue(Exception):
    """The seed has no row that a required id could name."""


class Guesser:
    """A supplier of made-up values for the arguments of one tool."""

    def __init__(self, tool: WorldTool, samples: Samples) -> None:
        self._tool, self._samples = tool, samples

    def for_reading(self) -> Iterator[dict[str, Any]]:
        """Yield sets of the required arguments, with values from the seed alone."""
        schema = self._tool.parameters_schema
        choices = {
            name: self._from_seed(name, schema["properties"][name])
            for name in schema.get("required", ())
        }
        if all(choices.values()):
            for turn in range(min(TRIES, max(map(len, choices.values()), default=1))):
                yield {name: values[turn % len(values)] for name, values in choices.items()}

    def for_writing(self, with_optional: bool) -> list[dict[str, Any]]:
        """Return different sets of arguments, with made-up values where the seed has none."""
        attempts: list[dict[str, Any]] = []
        for turn in range(TRIES):
            try:
                found = self._value("", self._tool.parameters_schema, turn, with_optional, 0)
            except NoValue:
                return []
            attempts += [] if found in attempts else [found]
        return attempts

    def _value(self, name: str, schema: Schema, turn: int, with_optional: bool, depth: int) -> Any:
        schema = self._resolved(schema)
        if "const" in schema:
            return schema["const"]
        if depth > DEEPEST:
            raise NoValue
        if schema.get("type") == "array":
            item = schema.get("items", {})
            return [self._value(name.removesuffix("s"), item, turn, with_optional, depth + 1)]
        if schema.get("type") == "object" or "properties" in schema:
            fields, required = {}, schema.get("required", ())
            for position, (key, each) in enumerate(schema.get("properties", {}).items()):
                # Ids move at different rates, so that no two attempts pair the same rows.
                own_turn = turn * (1 + position % 2) if IS_ID.search(key) else turn
                try:
                    if with_optional or key in required:
                        fields[key] = self._value(key, each, own_turn, with_optional, depth + 1)
                except NoValue:
                    if key in required:
                        raise
            return fields
        return self._scalar(name, schema, turn)

    def _scalar(self, name: str, schema: Schema, turn: int) -> Any:
        names_a_row = IS_ID.search(name) or f"{{{name}}}" in self._tool.path
        if values := self._from_seed(name, schema):
            value = values[turn % len(values)]
            is_new = turn % 2 == 0 and _IS_UNIQUE.search(name) and not names_a_row
            can_vary = isinstance(value, str) and "enum" not in schema
            return _scrambled(value) if is_new and can_vary else value
        if IS_ID.search(name):
            raise NoValue
        examples = schema.get("examples")
        given = [schema.get("default"), *(examples if isinstance(examples, list) else ())]
        if suggested := [value for value in given if value is not None]:
            return suggested[turn % len(suggested)]
        if schema.get("type") in ("integer", "number"):
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        return _BY_FORMAT.get(schema.get("format", ""), GUESS)

    def _resolved(self, schema: Any) -> Schema:
        """Follow a reference, and of several choices take the first that is not null."""
        for _ in range(DEEPEST):
            if not isinstance(schema, dict):
                return {}
            choices = [
                e for e in schema.get("anyOf") or schema.get("oneOf") or () if e != {"type": "null"}
            ]
            if choices and isinstance(choices[0], dict):
                rest = {key: v for key, v in schema.items() if key not in ("anyOf", "oneOf")}
                schema = rest | choices[0]
            elif "$ref" in schema:
                known = self._tool.parameters_schema.get("$defs", {})
                schema = known.get(str(schema["$ref"]).rpartition("/")[2], {})
            else:
                break
        return dict(schema)

    def _from_seed(self, name: str, schema: Schema) -> list[Any]:
        """Return values from the seed's table that the argument's name or path points to."""
        schema, samples = self._resolved(schema), self._samples
        if "enum" in schema or schema.get("type") == "boolean":
            return list(schema.get("enum", [True, False]))
        name = name.removeprefix("body_")
        stem, _, column = name.rpartition("_")
        path = self._tool.path.partition(f"{{{name}}}")[0].replace("-", "_")
        segments = re.findall(r"[^/{}]+(?=/|$)", path)
        places = [
            (table, wanted)
            for noun, wanted in [(stem, name), (stem, column), ("".join(segments[-1:]), name)]
            for table in samples
            if noun and _singular(table) == _singular(noun)
        ]
        places += [(table, name) for table in samples if name != "id"]
        places += [(t, column) for t in samples if stem and _singular(t).endswith(_singular(stem))]
        kinds = {"integer": (int,), "number": (int, float)}.get(str(schema.get("type")))
        for table, wanted in places:
            values = samples[table].get(wanted, [])
            if fitting := [
                v if kinds else str(v) for v in values if isinstance(v, kinds or object)
            ]:
                return fitting
        return []

    def schema_at(self, place: Place) -> Schema:
        """Return the schema of one value among the arguments."""
        schema = self._tool.parameters_schema
        for key in place:
            inner = (
                schema.get("items")
                if isinstance(key, int)
                else schema.get("properties", {}).get(key)
            )
            schema = self._resolved(inner)
        return schema

    def others(self, place: Place, value: Any) -> list[Any]:
        """Return values that the tool may well accept in this place, but that are wrong."""
        name, schema = name_at(place), self.schema_at(place)
        if isinstance(value, bool):
            return [not value]
        found = [] if _DAY.match(str(value)) else self._from_seed(name.removesuffix("s"), schema)
        if not IS_ID.search(name) and "enum" not in schema:
            found = self._from_seed(name, schema)[:2] if isinstance(value, str) and found else []
        if "enum" not in schema:
            found = [*found[: TRIES - 1], *_nearby(value, bool(IS_ID.search(name)))]
        # One that holds the other could be right too, as "Emma" is for "Emma, by Jane Austen".
        mine = str(value).casefold()
        return [
            other
            for other in dict.fromkeys(found)
            if type(other) is type(value) or isinstance(value, float)
            if other != value and not (isinstance(other, str) and _overlap(mine, other.casefold()))
        ]


def _overlap(one: str, other: str) -> bool:
    return one == other or (min(len(one), len(other)) > 3 and (one in other or other in one))


def _nearby(value: Any, is_id: bool) -> list[Any]:
    if not isinstance(value, str):  # A verifier may rightly let an amount be a little out.
        near = [value + 1, value - 1] if value > 1 else [value + 1]
        return near if is_id else [2 * value + 1, value // 2, *near]
    try:
        return [f"{date.fromisoformat(value[:10]) + timedelta(days=1)}{value[10:]}"]
    except (ValueError, OverflowError):
        return [_scrambled(value)]


def _scrambled(text: str) -> str:
    """Return other text of the same shape. An address keeps its scheme and its domain."""
    scheme, own, domain = re.fullmatch(r"(\w+://)?([^@]*)(.*)", text, re.DOTALL).groups("")  # type: ignore[union-attr]
    shifted = own.translate(_SHIFTED)
    return f"{scheme}{shifted if shifted != own else own[::-1]}{domain}"


def _singular(noun: str) -> str:
    """Return a stem that a noun shares with its plural. It is not always a word."""
    return re.sub("(ies|ie|y|es|s|e)$", "", noun.lower()).rstrip("s")


def name_at(place: Place) -> str:
    """Return the name of the innermost argument or field on the way to a value."""
    return next(key for key in reversed(place) if isinstance(key, str))


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Yield the place and the value of each text, number and truth value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*place, key))
    elif value is not None:
        yield place, value


def replaced(value: Any, place: Place, new: Any) -> Any:
    """Return a copy with another value in one place."""
    if not place:
        return new
    copy = value.copy()
    copy[place[0]] = replaced(value[place[0]], place[1:], new)
    return copy
