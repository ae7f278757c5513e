"""Find endpoints that can never be reached, or whose tool reaches another."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import fastapi.routing

from kiln_core.guest.worlds.openapi import METHODS, Operation


def unreachable(app: Any, operations: Iterable[Operation]) -> Iterator[dict[str, Any]]:
    """Yield a finding for each endpoint that its tool cannot reach.

    The first matching route answers a request, and the last one gives the tool its name.
    """
    flatten = getattr(fastapi.routing, "iter_route_contexts", iter)
    routes = [route for route in flatten(app.routes) if getattr(route, "unique_id", None)]
    for position, route in enumerate(routes):
        methods = sorted(route.methods & {name.upper() for name in METHODS})
        if len(methods) > 1 and route.include_in_schema:
            message = (
                f"It answers {' and '.join(methods)}, but its tool sends only one of them. Give "
                "each method an endpoint of its own."
            )
            yield {"kind": "hidden_endpoint", "subject": route.unique_id, "message": message}
        for method in methods:
            if found := _clash(route, method, routes[:position]):
                yield dict(zip(("kind", "subject", "message"), found, strict=True))
    for operation in operations:
        if operation.obstacle:
            message = f"No agent can call it. {operation.obstacle}"
            yield {"kind": "uncallable_endpoint", "subject": operation.name, "message": message}


def _clash(route: Any, method: str, earlier: list[Any]) -> tuple[str, str, str] | None:
    rivals = [other for other in earlier if method in other.methods]
    if repeats := [other for other in rivals if other.path_format == route.path_format]:
        message = (
            f"It gets no tool, because {_named(route)} repeats its route, {method} "
            f"{route.path_format}. And calls to that route run {_named(repeats[0])}. Give each "
            "endpoint a path of its own."
        )
        return "hidden_endpoint", repeats[-1].unique_id, message
    sample = route.path_format.format_map(dict.fromkeys(route.param_convertors, "{}"))
    for other in rivals:
        if other.path_regex.match(sample):
            message = (
                f"It is never reached: {_named(other)} comes first, and its {other.path_format} "
                f"matches {route.path_format} too. Move this endpoint above that one."
            )
            return "shadowed_endpoint", route.unique_id, message
    for other in earlier:
        if other.unique_id == route.unique_id:
            message = f"{_named(other)} and {_named(route)} are one tool. Rename one operation_id."
            return "hidden_endpoint", route.unique_id, message
    return None


def _named(route: Any) -> str:
    code = getattr(inspect.unwrap(route.endpoint), "__code__", None)
    return f"{route.unique_id} (line {code.co_firstlineno})" if code else str(route.unique_id)
