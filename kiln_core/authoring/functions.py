"""Turn a Python function, or another library's tool, into an artifact's code."""

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, cast

from kiln_core.authoring.excerpts import Definition, excerpt
from kiln_core.authoring.parsing import FUNCTIONS, CodeError, parse, undefined_names
from kiln_core.authoring.wrappers import wrapper_code
from kiln_sandbox import installation

_MAGIC = re.compile(r"^([ \t]*)(\w+ *= *)?[%!]+\w.*", re.MULTILINE)
_FRAMEWORKS = {"kiln_nb", "fastmcp", "mcp", "langchain", "langchain_core", "smolagents"}
# Where the tools of FastMCP, LangChain and smolagents keep their functions.
_HOLDERS = ("fn", "func", "coroutine", "forward")


@dataclass(frozen=True)
class FunctionCode:
    """The artifact code made from a function, with the name and description that came with it."""

    code: str
    name: str
    description: str | None
    folder: Path
    """The folder from which the function's local modules are imported."""
    outside: Mapping[str, object]
    """The globals of the function's cell or module."""


def bring(subject: object, entry_point: str, given: Mapping[str, object]) -> FunctionCode:
    """Write an artifact's code for a function. That code supplies the parameters in `given`.

    A function of a module is imported from there. One of a cell or a script is cut out of it.
    """
    function = _function_in(subject)
    is_held = not inspect.isroutine(subject)
    name = getattr(subject, "name", None) if is_held else None
    source, definition = _definition(function)
    # Libraries copy the docstring, or a part of it, into a description.
    description = getattr(subject, "description", None) if is_held else None
    if " ".join(str(description).split()) in " ".join((function.__doc__ or "").split()):
        description = None
    module = _module_of(function)
    expression = module and _expression_for(function, module)
    is_wrapped = subject is not function and inspect.unwrap(cast(Any, subject)) is function
    is_in_module = module and expression and attrgetter(expression)(module) == subject
    if is_wrapped and not (is_in_module or definition.decorator_list or inspect.ismethod(subject)):
        raise CodeError(
            f"{function.__name__} was wrapped after its definition, and the sandbox would run it "
            "without the wrapper. Write a function with `def` that wraps it and calls it."
        )
    if module and expression:
        code = wrapper_code(
            entry_point,
            definition,
            module.__name__,
            function.__qualname__,
            expression,
            vars(module).keys(),
            {key: _supplier(key, value) for key, value in given.items()},
        )
    elif given:
        raise CodeError("given is for a function that is imported from a module.")
    elif function.__qualname__ != function.__name__ or definition.col_offset:
        raise CodeError(
            f"{function.__qualname__} is defined inside something else, which the sandbox will not "
            "have. Define it at the top level of its cell or file."
        )
    else:
        names = function.__globals__
        code = excerpt(source, definition, entry_point, lambda node: _is_a_frameworks(node, names))
        code = _with_imports(code, names)
    return FunctionCode(
        code, name or function.__name__, description, _folder(function), function.__globals__
    )


def _function_in(subject: object) -> FunctionType:
    inner: Any = subject
    is_a_tool = _package_of(type(subject)) in _FRAMEWORKS
    if is_a_tool or not (isinstance(inner, partial) or inspect.isroutine(inspect.unwrap(inner))):
        inner = next(filter(callable, (getattr(subject, name, None) for name in _HOLDERS)), None)
    if isinstance(inner, partial):
        raise CodeError(
            "The sandbox would not have the arguments of a functools.partial. Give the function "
            "itself, and fix its arguments with given={...}."
        )
    if inspect.ismethod(inner) and isinstance(inner.__self__, type):
        inner = inner.__func__
    function = None if inspect.ismethod(inner) else inner and inspect.unwrap(inner)
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise CodeError(
            "Give a function written with `def`, or a FastMCP, LangChain or smolagents tool that "
            f"was made from one, not {subject!r:.80}. For a method of an object, write a function "
            "that makes the object and calls it."
        )
    return function


def _definition(function: FunctionType) -> tuple[str, Definition]:
    """Return the source of the function's cell or file, and its node there."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        tree = parse(source)
    except SyntaxError:  # IPython keeps a cell as it was typed, with its magics.
        tree = parse(source := _MAGIC.sub(r"\1pass", source))
    for node in ast.walk(tree):
        if isinstance(node, FUNCTIONS) and node.name == code.co_name:
            first_line = min(each.lineno for each in (node, *node.decorator_list))
            if first_line == code.co_firstlineno:
                return source, node
    raise CodeError(
        f"The source of {function.__qualname__} cannot be found. If its file has changed, import "
        "it anew. At Python's own prompt there is no source to find."
    )


def _module_of(value: Any) -> ModuleType | None:
    """Return the module that defines a function or class, if another process could import it."""
    module = sys.modules.get(getattr(value, "__module__", None) or "__main__")
    return module if module and module.__name__ != "__main__" and module.__spec__ else None


def _expression_for(function: FunctionType, module: ModuleType) -> str | None:
    """Return how the module's globals reach the function, if they do."""
    found: Any = module
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    for holder in ("", *_HOLDERS):
        inner: Any = getattr(found, holder, None) if holder else found
        is_a_tool = _package_of(type(inner)) in _FRAMEWORKS
        if not is_a_tool and inspect.unwrap(getattr(inner, "__func__", inner)) is function:
            return ".".join(filter(None, [function.__qualname__, holder]))
    return None


def _package_of(value: object) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module).partition(".")[0]


def _is_a_frameworks(decorator: ast.expr, names: Mapping[str, object]) -> bool:
    while isinstance(decorator, ast.Call | ast.Attribute):
        decorator = decorator.func if isinstance(decorator, ast.Call) else decorator.value
    return _package_of(names.get(getattr(decorator, "id", ""))) in _FRAMEWORKS


def _import_of(name: str, value: object) -> str | None:
    """Return a statement that binds `name` to this module, or to this member of a module."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" + ("" if value.__name__ == name else f" as {name}")
    own = str(getattr(value, "__name__", name))
    if (module := _module_of(value)) is None or getattr(module, own, None) is not value:
        return None
    parts = module.__name__.split(".")  # The shortest path is the one that its library offers.
    homes = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
    home = next(
        each
        for each in homes
        if vars(sys.modules[each]).get(own) is value or each == module.__name__
    )
    return f"from {home} import {own}" + ("" if own == name else f" as {name}")


def _with_imports(code: str, names: Mapping[str, object]) -> str:
    """Add the imports that the code needs and that another cell made."""
    lacking = [name for name in undefined_names(code) if name in names]
    imports = sorted(filter(None, (_import_of(name, names[name]) for name in lacking)))
    if not imports:
        return code
    future, rest = code.split("\n", 1) if code.startswith("from __future__") else ("", code)
    gap = [] if rest.startswith(("import ", "from ")) else ["", ""]
    return "\n".join([*filter(None, [future]), *imports, *gap, rest.lstrip("\n")])


def _supplier(name: str, value: object) -> tuple[str, str]:
    """Return the import and the expression that give a parameter its value in each call."""
    if callable(value):
        function: Callable[..., object] = value
        own = getattr(function, "__name__", "")
        if statement := _import_of(own, function):
            return statement, f"{own}()"
    else:
        try:
            if ast.literal_eval(repr(value)) == value:
                return "", repr(value)
        except (SyntaxError, ValueError):
            pass
    raise CodeError(
        f"given[{name!r}] must be a plain value, or a function of a module that makes the value."
    )


def _folder(function: FunctionType) -> Path:
    """Return the folder on the path from which the function's own module or script came."""
    names = function.__globals__
    if not (file := names.get("__file__")) or file != function.__code__.co_filename:
        return Path.cwd()
    path, module = Path(file).absolute(), _module_of(function)
    top = module.__name__.partition(".")[0] if module else ""
    installed = installation.current()
    if module is None:
        return path.parent
    folder = path.parents[module.__name__.count(".") + (path.name == "__init__.py")]
    is_installed = top in sys.stdlib_module_names or str(folder) in installed.site_folders
    return Path.cwd() if is_installed else folder
