"""Warn of what would make a draft fail only at some later call. None of its code runs here."""

from __future__ import annotations

import ast
import os
import re
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from kiln_core.authoring.parsing import parse
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.allowed import AllowedTools
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.surface import EXCEPTIONS

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine
    from kiln_core.store import Artifact

Foreseen = list[tuple[str, Remedy]]
_READS_A_VARIABLE = {"os.getenv", "getenv", "os.environ.get", "environ.get"}
_QUOTED_PATH = re.compile(r"""["']((?:\./)?\w[\w./-]{0,200}\.\w{1,8})["']""")
_SET_BY_THE_SANDBOX = {"HOME", "PATH", "TMPDIR", "LANG", "LC_ALL"}


def advice(runner: Engine, artifact: Artifact) -> list[str]:
    """Return warnings about tools and variables that the code will not be able to reach."""
    foreseen = (f"{cause} {remedy.advice}" for cause, remedy in foreseen_refusals(runner, artifact))
    return [*_misspelt_tools(runner, artifact), *files_left_behind(artifact), *foreseen]


def foreseen_refusals(runner: Engine, artifact: Artifact) -> Foreseen:
    """Return what a call would be refused, as far as reading the code tells, with each remedy."""
    nodes = list(ast.walk(parse(artifact.code)))
    return _tools_not_allowed(runner, artifact, nodes) + _hidden_variables(runner, artifact, nodes)


def files_left_behind(artifact: Artifact) -> list[str]:
    """Warn of each file beside the notebook that the code names and does not carry."""
    if (folder := artifact.origin.folder) is None:
        return []
    named = dict.fromkeys(map(os.path.normpath, _QUOTED_PATH.findall(artifact.code)))
    return [
        f"The code names {name}, which it cannot read unless it carries it. Add --with {name}."
        for name in named
        if name not in artifact.files and os.path.isfile(folder / name)
    ]


def unfit_defaults(schema: dict[str, Any]) -> list[str]:
    """Warn of each default that its schema refuses, since a model may send it as an argument."""
    lenient: dict[str, Any] = schema | {"required": []}
    return [
        f"A default does not fit its type: {problem}."
        for name, of in schema["properties"].items()
        if "default" in of and (problem := argument_problem(lenient, {name: of["default"]}))
    ]


def _misspelt_tools(runner: Engine, artifact: Artifact) -> list[str]:
    """Warn of near misses only, as an unknown name may be defined later, stubbed or a server's."""
    catalog, warnings = runner.catalog, []
    for name in artifact.uses:
        if name != artifact.key and not catalog.knows(name):
            known = {*catalog.drafts, *(runner.project.tools.keys() if runner.project else ())}
            for near in get_close_matches(name, known - {artifact.key}, n=1, cutoff=0.8):
                warnings.append(f"No tool here is called {name}. Did you mean {near}?")
    return warnings


def _tools_not_allowed(runner: Engine, artifact: Artifact, nodes: list[ast.AST]) -> Foreseen:
    modules = {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module == "kiln"
        for alias in node.names
    }
    called = {
        call.func.attr
        for call in nodes
        if isinstance(call, ast.Call)
        and isinstance(call.func, ast.Attribute)
        and getattr(call.func.value, "id", None) in modules
    }
    called -= {"list_tools", *EXCEPTIONS, *(name.rpartition(".")[2] for name in artifact.uses)}
    if called and artifact.tool_allowlist:
        called -= {tool["name"] for tool in AllowedTools(runner.catalog, artifact).declarations()}
    return [
        (
            f"The code calls {name}, which it may not use.",
            Remedy("use", f"Add it with --uses {name}.", name),
        )
        for name in sorted(called)
    ]


def _hidden_variables(runner: Engine, artifact: Artifact, nodes: list[ast.AST]) -> Foreseen:
    """Find `getenv` calls for hidden variables, which would quietly give None."""
    read = {
        call.args[0].value
        for call in nodes
        if isinstance(call, ast.Call)
        and call.args
        and isinstance(call.args[0], ast.Constant)
        and isinstance(call.args[0].value, str)
        and ast.unparse(call.func) in _READS_A_VARIABLE
    }
    hidden = (read & os.environ.keys()) - {*_SET_BY_THE_SANDBOX, *runner.grants_for(artifact).env}
    return [
        (
            f"The code reads the variable {name}, which the sandbox hides.",
            Remedy("env", f"Allow it with --env {name}.", name),
        )
        for name in sorted(hidden)
    ]
