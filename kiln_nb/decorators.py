"""`kiln_nb.tool` and `kiln_nb.scorer`: the magics as plain Python, which editors can check."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypedDict, Unpack, overload

from kiln_core.base.errors import KilnError
from kiln_sandbox import loading

if TYPE_CHECKING:
    from kiln_core import Grants, Project
    from kiln_core.store import ScoreType
    from kiln_nb.session.bound import BoundScorer, BoundTool

P = ParamSpec("P")

if TYPE_CHECKING:

    class CheckedTool(BoundTool, Generic[P]):
        """A tool whose calls a type checker holds to its function's parameters."""

        def __call__(self, /, *values: P.args, **arguments: P.kwargs) -> str: ...


class CommonOptions(TypedDict, total=False):
    """The options of both decorators, which mean what a cell's flags of the same names do."""

    name: str
    save: bool
    replace: bool
    uses: Iterable[str | BoundTool]
    timeout: int
    reuse: bool
    files: Iterable[str | os.PathLike[str]]
    """The files to carry, as for `--with`."""
    grants: Grants
    given: Mapping[str, object]
    """Parameters that no caller sends: a plain value, or a function that makes it for each call."""
    project: str | os.PathLike[str] | Project
    """Where to save it. A notebook's open project is the default."""


class ToolOptions(CommonOptions, total=False):
    description: str
    schema: dict[str, Any]


class ScorerOptions(CommonOptions, total=False):
    scores: Mapping[str, ScoreType]
    task: str
    eval: str


@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, Any]], CheckedTool[P]]: ...
@overload
def tool(function: Callable[P, Any], /) -> CheckedTool[P]: ...
@overload
def tool(function: object, /, **options: Unpack[ToolOptions]) -> BoundTool: ...
def tool(function: object = None, /, **options: Any) -> Any:
    """Make a tool of a function, or of the one inside a FastMCP, LangChain or smolagents tool.

    Use it as `@kiln_nb.tool`, as `@kiln_nb.tool(save=True)`, or on a function that you have
    imported. The result is what `%%kiln_tool` binds: calling it runs the code in the sandbox.
    """
    return _define("tool", ToolOptions, function, options)


@overload
def scorer(**options: Unpack[ScorerOptions]) -> Callable[[Callable[..., Any]], BoundScorer]: ...
@overload
def scorer(function: Callable[..., Any], /, **options: Unpack[ScorerOptions]) -> BoundScorer: ...
def scorer(function: object = None, /, **options: Any) -> Any:
    """Make a scorer of a function. It is used as `kiln_nb.tool` is."""
    return _define("scorer", ScorerOptions, function, options)


def _define(kind: str, known: Any, function: object, options: dict[str, Any]) -> Any:
    for name in sorted(options.keys() - known.__optional_keys__):
        choices = ", ".join(sorted(known.__optional_keys__))
        raise KilnError(f"kiln_nb.{kind} has no option {name!r}. It has {choices}.")
    if function is None:
        return partial(_define, kind, known, options=options)
    if loading.SOURCES:  # This is the sandbox, which has imported a helper that defines tools.
        return function
    from kiln_nb.session.functions import define_function

    return define_function(kind, function, **options)
