"""An entry point's signature, read from its source so that none of the code runs."""

import ast
import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

from kiln_core.authoring.source import parse
from kiln_core.store.source import check_code


@dataclass(frozen=True)
class Written:
    """An annotation or default that shows as it was typed."""

    source: str

    def __repr__(self) -> str:
        return self.source


@lru_cache(maxsize=64)
def signature_of(code: str, entry_point: str = "run") -> Signature:
    """Defaults that the source fixes are real values; the rest, and annotations, are Written."""
    check_code(code, "the code", entry_point, limit=sys.maxsize)
    tree = parse(code)
    function = [
        node
        for node in tree.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == entry_point
    ][-1]
    constants = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }

    def parameter(argument: ast.arg, kind: Any, default: ast.expr | None = None) -> Parameter:
        value = _written(default)
        if default is not None:
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(constants.get(getattr(default, "id", ""), default))
        annotation = _written(argument.annotation)
        return Parameter(argument.arg, kind, default=value, annotation=annotation)

    declared = function.args
    kinds: list[Any] = [Parameter.POSITIONAL_ONLY] * len(declared.posonlyargs)
    kinds += [Parameter.POSITIONAL_OR_KEYWORD] * len(declared.args)
    defaults = [None] * (len(kinds) - len(declared.defaults)) + declared.defaults
    parameters = list(map(parameter, declared.posonlyargs + declared.args, kinds, defaults))
    for argument, default in zip(declared.kwonlyargs, declared.kw_defaults, strict=True):
        parameters.append(parameter(argument, Parameter.KEYWORD_ONLY, default))
    if declared.kwarg:
        parameters.append(parameter(declared.kwarg, Parameter.VAR_KEYWORD))
    return Signature(parameters)


def _written(node: ast.expr | None) -> Any:
    return Parameter.empty if node is None else Written(ast.unparse(node))


def fixed_defaults(code: str) -> dict[str, Any]:
    """The defaults that belong in a schema: not today's date, nor a key from the environment."""
    defaults = {}
    for name, parameter in signature_of(code).parameters.items():
        with suppress(TypeError, ValueError):
            defaults[name] = json.loads(json.dumps(parameter.default, allow_nan=False))
    return defaults


def mismatch(code: str, schema: dict[str, Any]) -> str | None:
    """Why a call that fits the schema could fail to fit `run`, if it could."""
    parameters = signature_of(code).parameters.values()
    named = {each.name: each for each in parameters if each.kind is not each.VAR_KEYWORD}
    properties, required = schema.get("properties", {}), schema.get("required", [])
    problems = []
    if len(named) == len(parameters):
        problems += [
            f"The schema has `{name}`, but run does not take it."
            for name in dict.fromkeys([*properties, *required])
            if name not in named
        ]
    for name, parameter in named.items():
        if parameter.default is not parameter.empty:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            problems.append(f"`{name}` is positional-only, but arguments arrive by name.")
        elif name not in properties:
            problems.append(f"run needs `{name}`, but the schema does not have it.")
        elif name not in required:
            problems.append(
                f"`{name}` is optional in the schema: give it a default, or require it."
            )
    return " ".join(problems) or None
