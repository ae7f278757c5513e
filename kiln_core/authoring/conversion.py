"""Add the lines that convert `run`'s arguments. They are saved, so Kiln and pytest run them too."""

import ast
import re

from kiln_core.authoring.parsing import FUNCTIONS, parse

_COMMON_TYPES = ("date", "datetime", "time", "timedelta", "UUID", "Decimal", "Path", "set", "tuple")
# Kiln runs the code with its annotations postponed, and under the name "builtins".
_LINES = """\
# Turns the JSON arguments into the types that run asks for.
import builtins, pydantic  # noqa

if __name__ == "builtins":  # In the Kiln app, that is where pydantic looks for this file's names.
    vars(builtins).update(globals() | vars(builtins))  # pragma: no cover
run = pydantic.validate_call(run)
"""
_ADDED = re.compile(
    r"(\r?\n){0,2}^" + r"\r?\n".join(map(re.escape, _LINES.split("\n"))), re.MULTILINE
)


def with_conversion(code: str) -> str:
    return f"{code.rstrip()}\n\n\n{_LINES}"


def without_conversion(code: str) -> str:
    if "validate_call" not in code:
        return code
    plain, count = _ADDED.subn("", code if code.endswith("\n") else f"{code}\n")
    return plain if count else code


def has_conversion(code: str) -> bool:
    return without_conversion(code) != code


def seems_unconverted(code: str) -> str | None:
    """Name a parameter whose annotation plainly needs converting, judging by the source alone."""
    if "validate_call" in code:
        return None
    statements = parse(code).body
    names = {*_COMMON_TYPES}
    for node in statements:
        if isinstance(node, ast.ClassDef):
            made_with = " ".join(map(ast.unparse, [*node.bases, *node.decorator_list]))
            names |= {node.name} if re.search("BaseModel|Enum|dataclass", made_with) else set()
    for node in statements:
        if isinstance(node, FUNCTIONS) and node.name == "run":
            for each in (*node.args.args, *node.args.kwonlyargs):
                parts = ast.walk(each.annotation) if each.annotation else ()
                if any(getattr(part, "id", getattr(part, "attr", "")) in names for part in parts):
                    return each.arg
    return None
