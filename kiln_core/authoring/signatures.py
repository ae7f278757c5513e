"""Read an entry point's signature from its source, so that none of the code runs."""

import ast
import json
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

from kiln_core.authoring.conversion import without_conversion
from kiln_core.authoring.parsing import FUNCTIONS, parse
from kiln_core.store.code_checks import check_code

# With these, a schema may declare parameters outside its `properties`.
_COMPOSING = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "patternProperties"}


@dataclass(frozen=True)
class SourceText:
    """An annotation or default that shows as it was typed."""

    source: str
    expression: str = ""
    """A default's source, or that of the top-level constant which it names."""

    def __repr__(self) -> str:
        return self.source


@lru_cache(maxsize=64)
def signature_of(code: str, entry_point: str = "run") -> Signature:
    """Read a signature. Literal defaults are values; the rest, and annotations, SourceText."""
    check_code(code, "the code", entry_point, limit=sys.maxsize)
    return _signature_in(parse(code), entry_point)


def _signature_in(tree: ast.Module, entry_point: str) -> Signature:
    function = [
        node for node in tree.body if isinstance(node, FUNCTIONS) and node.name == entry_point
    ][-1]
    constants = _constants(tree, before=function.lineno)

    def parameter(argument: ast.arg, kind: Any, default: ast.expr | None = None) -> Parameter:
        value: Any = Parameter.empty
        if default is not None:
            expression = constants.get(getattr(default, "id", ""), default)
            try:
                value = ast.literal_eval(expression)
            except (ValueError, TypeError):
                value = SourceText(ast.unparse(default), ast.unparse(expression))
        written = argument.annotation
        annotation = SourceText(ast.unparse(written)) if written else Parameter.empty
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


def _constants(tree: ast.Module, before: int) -> dict[str, ast.expr]:
    """Return the value of each top-level name that is assigned just once above this line."""
    above = [node for node in tree.body if node.lineno < before]
    assignments = Counter(
        part.id
        for node in above
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef))
        for part in ast.walk(node)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    )
    return {
        target.id: node.value
        for node in above
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name) and assignments[target.id] == 1
    }


def fixed_defaults(code: str) -> dict[str, Any]:
    """Return the literal defaults, and not those that come from the clock or the environment."""
    defaults = {}
    for name, parameter in signature_of(code).parameters.items():
        with suppress(TypeError, ValueError):
            defaults[name] = json.loads(json.dumps(parameter.default, allow_nan=False))
    return defaults


def mismatch(code: str, schema: dict[str, Any]) -> str | None:
    """Return why a call that fits the schema could fail to fit `run`, if it could."""
    signature = signature_of(code)
    problems = _conflicts(signature, schema)
    problems += [
        f"`{name}` is optional in the schema: give it a default, or require it."
        for name, parameter in _named(signature).items()
        if parameter.default is parameter.empty
        and name in schema.get("properties", {})
        and name not in schema.get("required", [])
    ]
    return " ".join(problems) or None


def uncallable(code: str, schema: dict[str, Any]) -> str | None:
    """Return why a call of this valid code with all of the schema's parameters must fail."""
    if _is_replaced(without_conversion(code)) or schema.keys() & _COMPOSING:
        return None
    return " ".join(_conflicts(_signature_in(parse(code), "run"), schema)) or None


def _is_replaced(code: str) -> bool:
    """Return whether a decorator or an assignment may put something else in the place of `run`."""
    for statement in parse(code).body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if statement.name == "run" and statement.decorator_list:
                return True
        elif any(
            isinstance(node, ast.Name) and node.id == "run" and isinstance(node.ctx, ast.Store)
            for node in ast.walk(statement)
        ):
            return True
    return False


def _named(signature: Signature) -> dict[str, Parameter]:
    parameters = signature.parameters.values()
    return {each.name: each for each in parameters if each.kind is not each.VAR_KEYWORD}


def _conflicts(signature: Signature, schema: dict[str, Any]) -> list[str]:
    named = _named(signature)
    offered = dict.fromkeys([*schema.get("properties", {}), *schema.get("required", [])])
    problems = []
    if len(named) == len(signature.parameters):
        problems += [
            f"The schema has `{name}`, but run does not take it."
            for name in offered
            if name not in named
        ]
    for name, parameter in named.items():
        if parameter.default is not parameter.empty:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            problems.append(f"`{name}` is positional-only, but arguments arrive by name.")
        elif name not in offered:
            problems.append(f"run needs `{name}`, but the schema does not have it.")
    return problems
