"""Add the lines that convert `run`'s arguments. They are saved, so Kiln and pytest run them too."""

import ast
import re

from kiln_core.authoring.parsing import FUNCTIONS, parse

_COMMON_TYPES = ("date", "datetime", "time", "timedelta", "UUID", "Decimal", "Path", "set", "tuple")
_START = """\
# Turns the JSON arguments into the types that run asks for.
import pydantic  # noqa: E402

"""
_FOR_KILN = """\
if __name__ == "builtins":  # As in the Kiln app, where quoted annotations are looked up there.
    vars(__import__("builtins")).update(globals())
"""
_END = "run = pydantic.validate_call(run)\n"


def _pattern(lines: str) -> str:
    return r"\r?\n".join(map(re.escape, lines.split("\n")))


_ADDED = re.compile(
    rf"(\r?\n){{0,2}}^{_pattern(_START)}({_pattern(_FOR_KILN)})?{_pattern(_END)}", re.MULTILINE
)


def with_conversion(code: str) -> str:
    for_kiln = _FOR_KILN if _has_quoted_annotations(code) else ""
    return f"{code.rstrip()}\n\n\n{_START}{for_kiln}{_END}"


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


def _has_quoted_annotations(code: str) -> bool:
    """Return whether an annotation may name a type in a string, or all of them are postponed."""
    for node in ast.walk(parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return True
        if (written := getattr(node, "annotation", None)) and "'" in ast.unparse(written):
            return True
    return False
