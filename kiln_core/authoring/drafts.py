"""Make a draft tool or scorer from typed code. Nothing here writes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic

from kiln_core.authoring import conversion
from kiln_core.authoring.advice import advice, unfit_defaults
from kiln_core.authoring.gathering import StrPath, gather, named_files, relative_names
from kiln_core.authoring.parsing import CodeError, quote, undefined_names
from kiln_core.authoring.schemas import NO_PARAMETERS, Description, carry_over, describe
from kiln_core.authoring.signatures import mismatch
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeScorer, CodeTool, InvalidArtifact, Origin, to_kiln_name
from kiln_core.store.artifact import A
from kiln_core.store.carried import NO_FILES
from kiln_core.store.tool_ids import is_tool_id
from kiln_sandbox.loading import source_lines

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


@dataclass(frozen=True)
class Draft(Generic[A]):
    artifact: A
    warnings: list[str]


def draft_tool(
    runner: Engine,
    name: str,
    code: str,
    *,
    schema: dict[str, Any] | None = None,
    description: str | None = None,
    uses: Iterable[str] = (),
    timeout: int | None = None,
    reuse: bool = False,
    files: Iterable[StrPath] | None = None,
    folder: StrPath | None = None,
    base: CodeTool | None = None,
    first_line: int = 1,
    outside: Mapping[str, object] | None = None,
    probe: bool = True,
) -> Draft[CodeTool]:
    """Draft a tool whose schema and description, unless given, come from `run`.

    `uses` holds tools' names or ids. `base` is the saved version being edited: its schema and
    descriptions stay, except where the code now says otherwise. `outside` is a namespace, such as a
    notebook's, that the code must not lean on. Without `probe` nothing runs, so the schema and the
    description are only what is given. `files` and `folder` are as for `build`.
    """
    tool = build(
        CodeTool,
        name,
        code,
        uses,
        timeout,
        base,
        first_line,
        files=files,
        folder=folder,
        reuse=reuse,
        tool_function_name=name,
        tool_description=description or name,
        parameters_schema=NO_PARAMETERS if schema is None else schema,
    )
    warnings = check_names(tool, outside or {}) + advice(runner, tool)
    found = Description(NO_PARAMETERS, "", {}, [])
    if probe:
        tool, found = _described(runner, tool, base)
    if found.needs_conversion and not (conversion.has_conversion(tool.code) or found.problems):
        warnings.append(
            "Its arguments stay plain JSON values, as the saved version got them. For the types "
            "that run names, remove --from."
        )
    if schema is None:
        found.raise_for_problems()
        warnings += _gaps(found) if base is None else []
    elif problem := mismatch(code, schema):
        raise InvalidArtifact(f"The schema does not fit run. {problem}", "parameters_schema")
    if not (description or found.description):
        warnings.append("A model is told only the tool's name. Give run a docstring.")
    tool = tool.changed(
        tool_description=description or found.description or name.replace("_", " "),
        parameters_schema=found.schema if schema is None else schema,
    )
    return Draft(tool, warnings)


def described_again(runner: Engine, tool: CodeTool, base: CodeTool) -> CodeTool:
    """Bring a tool's schema and description in line with helpers that differ from `base`'s."""
    tool, found = _described(runner, tool, base)
    found.raise_for_problems()
    return tool.changed(parameters_schema=found.schema, tool_description=found.description)


def draft_scorer(
    runner: Engine,
    name: str,
    code: str,
    *,
    scores: Mapping[str, str] | None = None,
    task: str | None = None,
    eval: str | None = None,
    uses: Iterable[str] = (),
    timeout: int | None = None,
    reuse: bool = False,
    files: Iterable[StrPath] | None = None,
    folder: StrPath | None = None,
    base: CodeScorer | None = None,
    first_line: int = 1,
    outside: Mapping[str, object] | None = None,
    probe: bool = True,
) -> Draft[CodeScorer]:
    """Draft a scorer. By default it has its eval's scores, or one pass/fail score of its name."""
    from kiln_core.scoring.needs import needs_of

    fields: dict[str, Any] = {"task": task, "eval": eval, "reuse": reuse}
    fields |= {"files": files, "folder": folder}
    if scores:
        fields["scores"] = dict(scores)
    scorer = build(CodeScorer, name, code, uses, timeout, base, first_line, **fields)
    needs = needs_of(code)
    if needs.problem:
        raise CodeError(needs.problem)
    warnings = check_names(scorer, outside or {}) + advice(runner, scorer)
    if probe:  # `len` stands in for an entry point: the top level runs, and a bad import shows.
        runner.run(scorer, {}, entry="builtins:len").raise_for_failure()
    keys = sorted(needs.reference_keys)
    if base and needs_of(base.code).reference_keys == needs.reference_keys:
        keys = base.reference_keys
    scorer = scorer.changed(reference_keys=keys)
    return Draft(runner.project.scorers.place(scorer) if runner.project else scorer, warnings)


def check_names(artifact: Artifact, outside: Mapping[str, object]) -> list[str]:
    """Refuse code that leans on a name in `outside`, and warn of names that nothing defines."""
    undefined = undefined_names(artifact.code, artifact.origin.first_line)
    if leaned_on := {name: line for name, line in undefined.items() if name in outside}:
        messages = (
            f"{quote(artifact, line)}\n"
            f"NameError: `{name}` is defined only in the notebook, so the sandbox will not "
            f"have it. {_how_to_bring(name, outside[name])}"
            for name, line in leaned_on.items()
        )
        raise CodeError("\n".join(messages), min(leaned_on.values()))
    return [
        f"Line {line} uses `{name}`, which this code never defines."
        + (f" Add `from kiln import {name}`." if name in ("tools", "async_tools") else "")
        for name, line in undefined.items()
    ]


def _how_to_bring(name: str, value: object) -> str:
    if isinstance(value, ModuleType):
        alias = "" if value.__name__ == name else f" as {name}"
        return f"Add `import {value.__name__}{alias}` to this cell."
    if hasattr(type(value), "as_function"):  # A bound tool.
        return f"Add `--uses {name}` and `from kiln import tools`, and call tools.{name}(...)."
    return "Define or import it in this cell."


def build(
    model: type[A],
    name: str,
    code: str,
    uses: Iterable[str],
    timeout: int | None,
    base: A | None,
    first_line: int,
    *,
    files: Iterable[StrPath] | None = None,
    folder: StrPath | None = None,
    **fields: Any,
) -> A:
    """Make a typed artifact of any kind, with what it keeps of the `base` that it edits.

    It carries `files` and the modules that it imports from `folder`, by default the working
    directory. Without `files`, it keeps the data that `base` has.
    """
    home = Path(folder or ".").absolute()
    named = relative_names(files, home) if files is not None else named_files(base) if base else []
    kept = base.carried if base else NO_FILES
    wanted = list(dict.fromkeys(uses))
    fields |= {
        "name": to_kiln_name(name) if model is CodeTool else name,
        "code": base.code if base and _lines(base.code) == _lines(code) else code,
        "origin": Origin(first_line=first_line, based_on=base.id if base else None, folder=home),
        "files": gather(code, named, home, kept, reread_named=files is not None),
        "files_named": named,
        "needs": base.needs if base else None,
        "uses": tuple(entry for entry in wanted if not is_tool_id(entry)),
        "tool_allowlist": [entry for entry in wanted if is_tool_id(entry)],
    }
    if timeout is not None:
        fields["timeout_seconds"] = timeout
    if base and base.key == name:
        fields |= {"name": base.name, "description": base.description, "stored": base.stored}
    try:
        return model(**fields)
    except InvalidArtifact as error:
        if error.field != "code":
            raise
        is_magic = error.line and re.search(r"\n +[%!]", str(error))
        hint = "\nThis code is kept as a plain Python file: magics need a cell of their own."
        raise CodeError(f"{error}{hint if is_magic else ''}", error.line) from None


def _lines(code: str) -> list[str]:
    """Split code into lines for comparing, ignoring the line ends that an editor may change."""
    return source_lines(code.rstrip())


def _described(
    runner: Engine, tool: CodeTool, base: CodeTool | None
) -> tuple[CodeTool, Description]:
    """Return the tool, with the lines that convert arguments if needed, and what `run` declares."""
    stored = base and Description(base.parameters_schema, base.tool_description, {}, [])
    if base and stored and (tool.code, tool.carried) == (base.code, base.carried):
        return tool, stored
    plain = conversion.without_conversion(tool.code)
    found = after = describe(runner, tool.own_copy(code=plain), strict=False)
    may_convert = True
    if base and stored and not after.unreadable:
        try:
            before = describe(runner, base, strict=False)
        except KilnError:  # The edit may be the very mend that the old version needs.
            if not mismatch(tool.code, stored.schema):
                found = replace(stored, needs_conversion=after.needs_conversion)
        else:
            found = after if before.unreadable else carry_over(base, before, after)
            may_convert = not before.needs_conversion  # Else its body expects the JSON values.
    converts = may_convert and after.needs_conversion and not after.problems
    code = conversion.with_conversion(plain) if converts else plain
    return (tool if _lines(code) == _lines(tool.code) else tool.changed(code=code)), found


def _gaps(found: Description) -> list[str]:
    properties = found.schema["properties"]
    gaps = unfit_defaults(found.schema)
    if untyped := [
        f"`{name}`" for name, of in properties.items() if of.keys() <= {"description", "default"}
    ]:
        gaps.append(f"Any JSON value will pass for {', '.join(untyped)}. A type would be checked.")
    if "additionalProperties" in found.schema:
        gaps += [
            f"The docstring describes `{name}`, which run does not take."
            for name in found.documented
            if name not in properties and name.isidentifier()
        ]
    return gaps
