"""JSON Schema checks. A schema may come from anyone's files, so none may fetch anything."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache, reduce
from itertools import islice
from operator import getitem
from typing import Any, NoReturn
from urllib.parse import unquote

import jsonschema_rs
from pydantic_core import to_json

from kiln_sandbox.inside.result_text import BadResult, to_text

_SCALARS = {str, int, float, bool, type(None)}
_MOST_PROBLEMS = 5
_PATTERN_SECONDS = 1


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("references outside the schema are not followed")


class _PythonPattern:
    """The `pattern` keyword, read in Python's dialect as Kiln does, but with a time limit."""

    def __init__(self, parent_schema: Any, pattern: str, schema_path: object) -> None:
        import regex

        self.pattern = regex.compile(pattern)
        self.format = parent_schema.get("format")

    def validate(self, value: object) -> None:
        if isinstance(value, str) and not self.pattern.search(value, timeout=_PATTERN_SECONDS):
            kind = f"is not a valid {self.format}: it " if self.format else ""
            raise ValueError(f"{json.dumps(value)} {kind}does not match {self.pattern.pattern}")


def _is_python_pattern(text: str) -> bool:
    try:
        return bool(re.compile(text))
    except (re.error, OverflowError):
        return False


@cache
def _schema_of_schemas() -> jsonschema_rs.Draft202012Validator:
    formats = {"regex": _is_python_pattern, "uri": _anything, "uri-reference": _anything}
    return jsonschema_rs.Draft202012Validator(
        {"$ref": "https://json-schema.org/draft/2020-12/schema"},
        validate_formats=True,
        formats=formats,
    )


def _anything(text: str) -> bool:
    return True


@lru_cache(maxsize=2048)
def _validator(schema: bytes) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(
        json.loads(schema),
        validate_formats=False,
        retriever=_never_fetch,
        keywords={"pattern": _PythonPattern},
    )


def _worded(error: jsonschema_rs.ValidationError, message: str = "") -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    place = "".join(steps).lstrip(".")
    message = message or error.message
    if len(message) > 400:  # It starts with the value, and ends with what is wrong.
        message = f"{message[:150].rpartition(' ')[0]} ... {message[-200:].partition(' ')[2]}"
    return f"{place}: {message}" if place else message


def _explained(errors: Iterable[jsonschema_rs.ValidationError], arguments: Any) -> Iterator[str]:
    """Word each error for a model to act on. For a union, say why its nearest choice failed."""
    kinds = jsonschema_rs.ValidationErrorKind
    for error in errors:
        if error.instance is None and (number := _not_finite(arguments, error.instance_path)):
            yield _worded(error, f"{number} is not a JSON value")
        elif not isinstance(error.kind, kinds.AnyOf | kinds.OneOfNotValid):
            yield _worded(error)
        elif near := [each for each in error.kind.context if not _types_wanted(each, error)]:
            fewest = min(map(len, near))
            nearest = [each for each in near if len(each) == fewest]
            reasons = (", and ".join(islice(_explained(each, arguments), 3)) for each in nearest)
            yield ", or ".join(dict.fromkeys(islice(reasons, _MOST_PROBLEMS)))
        else:
            types = [name for each in error.kind.context for name in _types_wanted(each, error)]
            wanted = " or ".join(f'"{name}"' for name in dict.fromkeys(types))
            value = json.dumps(error.instance, ensure_ascii=False)
            yield _worded(error, f"{value} is not of type {wanted}")


def _types_wanted(
    choice: list[jsonschema_rs.ValidationError], union: jsonschema_rs.ValidationError
) -> list[str]:
    """Return the types that one choice of a union takes, if the value has none of them."""
    return [
        name
        for error in choice
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Type)
        and error.instance_path == union.instance_path
        for name in error.kind.types
    ]


def _not_finite(arguments: Any, path: list[str | int]) -> str | None:
    """Name the NaN or infinity at this path, if any. The validator reports them as null."""
    try:
        value = reduce(getitem, path, arguments)
    except LookupError:  # It also gives the key "0" as the index 0.
        return None
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else None


def schema_problem(schema: Any) -> str | None:
    """Say why a schema is not valid in Draft 2020-12, or return None if it is."""
    try:
        json.dumps(schema, allow_nan=False)
        return next(_explained(_schema_of_schemas().iter_errors(schema), schema), None)
    except (TypeError, ValueError, RecursionError) as error:
        return str(error)


def argument_problem(schema: Any, arguments: Any) -> str | None:
    """Say what is wrong with the arguments, naming each parameter. No value is coerced."""
    try:
        validator = _validator(to_json(schema))
    except (TypeError, ValueError, RecursionError) as error:
        return f"the schema cannot be used: {getattr(error, 'message', error)}"
    try:
        if validator.is_valid(arguments):
            return None
        problems = _explained(validator.iter_errors(arguments), arguments)
        return "; ".join(islice(problems, _MOST_PROBLEMS))
    except ValueError as error:
        return f"the arguments cannot be checked: {error}"


def pointed_at(root: Any, reference: str) -> Any:
    """Return the part of a schema that a `$ref` such as "#/$defs/Seat" names, or None."""
    start, *steps = unquote(reference).split("/")
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        root = root.get(key) if isinstance(root, dict) else None
    return root if start == "#" else None


def as_json(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the arguments as the JSON values that a model would have sent, or raise BadResult."""
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping):
        raise BadResult(f"arguments are a dict of names and values, not {type(arguments).__name__}")
    if all(type(name) is str and type(value) in _SCALARS for name, value in arguments.items()):
        return dict(arguments)
    try:
        plain: dict[str, Any] = json.loads(to_text(dict(arguments))[0])
    except BadResult as error:
        reworded = str(error).replace("The result", "the argument list", 1)
        raise BadResult(reworded.replace("Return a", "Give a")) from None
    return plain
