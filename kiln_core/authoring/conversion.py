"""The lines that give `run` real objects. They are saved, so Kiln and pytest run them too."""

import ast
import re

from kiln_core.authoring.source import parse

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


def _has_quoted_annotations(code: str) -> bool:
    """Return whether an annotation may name a type in a string, or all of them are postponed."""
    for node in ast.walk(parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return True
        if (written := getattr(node, "annotation", None)) and "'" in ast.unparse(written):
            return True
    return False
