"""Write an entry point that calls a function of a module, which it imports and leaves as it is."""

import ast
import builtins
import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from kiln_core.authoring.parsing import FUNCTIONS, CodeError, parse
from kiln_core.store import Artifact

_HEADING = re.compile(r"# Calls ([\w.]+):([\w.]+)\.")


def wrapper_code(
    entry_point: str,
    definition: ast.FunctionDef | ast.AsyncFunctionDef,
    module: str,
    qualified_name: str,
    expression: str,
    module_names: Collection[str],
    given: Mapping[str, tuple[str, str]],
) -> str:
    """Copy the signature and the docstring, so that the saved file says what it takes.

    `expression` reaches the function from its module's globals. `given` has, for each parameter
    that the wrapper supplies itself, an import statement and an expression.
    """
    declared = definition.args
    positional = [*declared.posonlyargs, *declared.args]
    defaults = [None] * (len(positional) - len(declared.defaults)) + list(declared.defaults)
    if positional and positional[0].arg == "cls" and "." in qualified_name:
        positional, defaults = positional[1:], defaults[1:]
    parameters = list(
        zip([*positional, *declared.kwonlyargs], [*defaults, *declared.kw_defaults], strict=True)
    )
    for name in given.keys() - {parameter.arg for parameter, _ in parameters}:
        raise CodeError(f"given has {name!r}, which {qualified_name} does not take.")
    top = expression.partition(".")[0]
    borrowed, written, passed = set[str](), [], []
    for parameter, default in parameters:
        name = parameter.arg
        value = given[name][1] if name in given else name
        passed.append(value if parameter in declared.posonlyargs else f"{name}={value}")
        if name in given:
            continue
        if parameter in declared.kwonlyargs and "*" not in written:
            written.append("*")
        names = _names_in(parameter.annotation, is_annotation=True)
        if parameter.annotation and all(n in module_names or hasattr(builtins, n) for n in names):
            name += f": {ast.unparse(parameter.annotation)}"
            borrowed |= names
        borrowed |= _names_in(default)
        joint = " = " if ":" in name else "="
        written.append(f"{name}{joint}{ast.unparse(default)}" if default else name)
    if declared.kwarg:
        written.append(f"**{declared.kwarg.arg}")
        passed.append(f"**{declared.kwarg.arg}")
    imported = sorted(name for name in borrowed - {top} if name in module_names)
    if top == entry_point or top in {parameter.arg for parameter, _ in parameters}:
        top, expression = f"{top} as _{top}", f"_{expression}"
    is_async = isinstance(definition, ast.AsyncFunctionDef)
    return "\n".join(
        [
            f"# Calls {module}:{qualified_name}.",
            f"from {module} import {', '.join([top, *imported])}",
            *dict.fromkeys(statement for statement, _ in given.values() if statement),
            "\n",
            f"{'async ' if is_async else ''}def {entry_point}({', '.join(written)}):",
            *_docstring(definition),
            f"    return {'await ' if is_async else ''}{expression}({', '.join(passed)})\n",
        ]
    )


def _names_in(node: ast.AST | None, is_annotation: bool = False) -> set[str]:
    """Return the names that a default or an annotation reads, in forward references too."""
    match node:
        case None:
            return set()
        case ast.Name(id=name):
            return {name}
        case ast.Constant(value=str(text)) if is_annotation:
            with suppress(SyntaxError):
                return _names_in(ast.parse(text, mode="eval"), is_annotation)
        case ast.Subscript(value=generic, slice=inside):
            # The strings in these two are values, apart from the type that Annotated starts with.
            if ast.unparse(generic).endswith("Literal"):
                return _names_in(generic) | _names_in(inside)
            if ast.unparse(generic).endswith("Annotated") and isinstance(inside, ast.Tuple):
                return _names_in(generic) | _names_in(inside) | _names_in(inside.elts[0], True)
    return set().union(*(_names_in(part, is_annotation) for part in ast.iter_child_nodes(node)))


def _docstring(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str]:
    if not (text := ast.get_docstring(definition)):
        return []
    lines = text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"').split("\n")
    body = "\n".join([lines[0], *(f"    {line}".rstrip() for line in lines[1:])])
    return [
        f'    """{body}\n    """' if len(lines) > 1 or text.endswith('"') else f'    """{body}"""'
    ]


def refuse_changed_signature(old: Artifact, new: Artifact) -> None:
    """Refuse new helpers under a wrapper whose copy of their function's signature is outdated."""
    if (found := _HEADING.match(old.code)) is None:
        return
    stem, qualified_name = found[1].replace(".", "/"), found[2]
    for file in (f"{stem}.py", f"{stem}/__init__.py"):
        before, after = (_header(each.files.get(file, b""), qualified_name) for each in (old, new))
        if before != after:
            raise CodeError(
                f"Nothing was updated: the signature or docstring of {qualified_name} has changed. "
                f"Import it anew, and save {old.key} again with kiln_nb.{old.kind}(...)."
            )


def _header(source: bytes, qualified_name: str) -> tuple[str, str | None] | None:
    try:
        node: ast.AST | None = parse(source)
    except (SyntaxError, ValueError):
        return None
    for name in qualified_name.split("."):
        body = getattr(node, "body", [])
        node = next((each for each in reversed(body) if getattr(each, "name", "") == name), None)
    return (ast.dump(node.args), ast.get_docstring(node)) if isinstance(node, FUNCTIONS) else None
