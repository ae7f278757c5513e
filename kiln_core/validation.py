"""JSON Schema checks. A schema may come from anyone's files, so none may fetch anything."""

import json
from functools import lru_cache
from typing import Any, NoReturn

import jsonschema_rs

_MOST_PROBLEMS = 5


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("references outside the schema are not followed")


@lru_cache(maxsize=2048)
def _validator(schema: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(
        json.loads(schema), validate_formats=False, retriever=_never_fetch
    )


def _worded(error: jsonschema_rs.ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    place = "".join(steps).lstrip(".")
    message = error.message
    if len(message) > 400:  # It starts with the value, and ends with what is wrong.
        message = f"{message[:150].rpartition(' ')[0]} ... {message[-200:].partition(' ')[2]}"
    return f"{place}: {message}" if place else message


def schema_problem(schema: Any) -> str | None:
    """Why this is not a valid Draft 2020-12 schema, if it is not."""
    try:
        _validator(json.dumps(schema, allow_nan=False))
    except jsonschema_rs.ValidationError as error:
        # A reference that leads nowhere is still a valid schema, and Kiln loads it.
        is_reference = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing)
        return None if is_reference else _worded(error)
    except (TypeError, ValueError, RecursionError) as error:
        return str(error)
    return None


def argument_problem(schema: Any, arguments: Any) -> str | None:
    """What is wrong with these arguments, naming each parameter. Nothing is coerced."""
    try:
        validator = _validator(json.dumps(schema))
    except (TypeError, ValueError, RecursionError) as error:
        return f"the schema cannot be used: {getattr(error, 'message', error)}"
    try:
        if validator.is_valid(arguments):
            return None
        errors = zip(range(_MOST_PROBLEMS), validator.iter_errors(arguments), strict=False)
        return "; ".join(_worded(error) for _, error in errors)
    except ValueError as error:
        return f"the arguments cannot be checked: {error}"
