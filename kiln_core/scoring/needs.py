"""Read what a scorer asks for from its code, without running it."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import lru_cache

from kiln_core.rows.arguments import ARGUMENTS as ARGUMENTS

_PARSERS = ("loads", "literal_eval", "eval", "safe_load", "findall")


@dataclass(frozen=True)
class Needs:
    #: What to call in the sandbox, and the arguments to send it.
    entry: str
    sent: tuple[str, ...]
    #: Arguments that have no default and that the body uses. Kiln's template declares more.
    needed: frozenset[str] = frozenset()
    #: Keys that the body looks up in `reference_data` by a literal name.
    reference_keys: frozenset[str] = frozenset()
    #: Why no call can succeed.
    problem: str | None = None
    #: Whether the code has a call that turns text into values, such as `json.loads`.
    parses_text: bool = False


@lru_cache(maxsize=256)
def needs_of(code: str) -> Needs:
    wrapped = Needs("kiln_core.guest.scorer_entry:call_wrapped", ARGUMENTS)
    try:
        module = ast.parse(code)
    except (SyntaxError, ValueError):
        return wrapped  # The sandbox words this, with the line.
    definitions = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "score"
    ]
    if len(definitions) != 1 or definitions[0] not in module.body:
        return wrapped
    function = definitions[0]
    parameters = function.args
    named = [parameter.arg for parameter in (*parameters.args, *parameters.kwonlyargs)]
    defaults = [None] * (len(parameters.args) - len(parameters.defaults))
    defaults_by_name = zip(
        named, [*defaults, *parameters.defaults, *parameters.kw_defaults], strict=False
    )
    required = {name for name, default in defaults_by_name if default is None}
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    needed = frozenset(required & used & set(ARGUMENTS))
    keys = frozenset(filter(None, map(_reference_key, ast.walk(module))))
    parses = any(map(_parses_reference, ast.walk(module)))
    if function.decorator_list or _is_reassigned(module):
        return Needs(wrapped.entry, ARGUMENTS, needed, keys, parses_text=parses)
    sent = tuple(name for name in ARGUMENTS if name in named)
    entry = "kiln_core.guest.scorer_entry:call" if "trace" in sent else "score"
    return Needs(entry, sent, needed, keys, _problem(sent, required), parses)


def _problem(sent: tuple[str, ...], required: set[str]) -> str | None:
    if "output" not in sent and "trace" not in sent:
        return "score() must have a parameter named output or trace; **kwargs receives nothing."
    if unknown := sorted(required - set(ARGUMENTS)):
        return (
            f"score() has a parameter {unknown[0]!r}, which no scorer is given. It may declare "
            f"{', '.join(ARGUMENTS)}; a row's other columns are in reference_data."
        )
    return None


def _is_reassigned(module: ast.Module) -> bool:
    return any(
        isinstance(node, ast.Name) and node.id == "score" and isinstance(node.ctx, ast.Store)
        for statement in module.body
        if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        for node in ast.walk(statement)
    )


def _parses_reference(node: ast.AST) -> bool:
    """Return whether this is a call that parses something other than the output."""
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), args=[*_, given]):
            names = {each.id for each in ast.walk(given) if isinstance(each, ast.Name)}
            return name in _PARSERS and "output" not in names
    return False


def _reference_key(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(value=ast.Name(id="reference_data"), slice=ast.Constant(value=str(key))):
            return key
        case ast.Call(
            func=ast.Attribute(value=ast.Name(id="reference_data"), attr="get"),
            args=[ast.Constant(value=str(key)), *_],
        ):
            return key
    return None
