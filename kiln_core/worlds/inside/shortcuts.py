"""Spare each world and each episode work whose result nothing here uses.

The FastAPI names are private. Where a version lacks one, it is only slower.
"""

import sys
from typing import Any


def skip_unused_work() -> None:
    for module, name, replacement in (
        # Builds a validator for every field of every model, to list models that pydantic finds
        # again by itself. It is a third of the time that a world takes to load.
        ("fastapi._compat.v2", "get_flat_models_from_fields", _no_models),
        ("fastapi.openapi.utils", "get_flat_models_from_fields", _no_models),
        # Tokenizes an endpoint's source at its first call, to learn a line that its code knows.
        ("fastapi.routing", "_extract_endpoint_context", _place_of),
    ):
        if hasattr(sys.modules.get(module), name):
            setattr(sys.modules[module], name, replacement)


def _no_models(*given: object, **named: object) -> set[Any]:
    return set()


def _place_of(endpoint: Any) -> dict[str, Any]:
    if (code := getattr(endpoint, "__code__", None)) is None:
        return {}
    return {"file": code.co_filename, "line": code.co_firstlineno, "function": code.co_name}
