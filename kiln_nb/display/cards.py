"""An artifact's card."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from kiln_core import authoring
from kiln_core.authoring.consequences import listed
from kiln_core.authoring.conversion import has_conversion
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeScorer, CodeTool
from kiln_core.store.score_types import not_in_kiln
from kiln_core.store.tool_ids import parse_tool_id
from kiln_core.views.markup import clip, pretty
from kiln_nb.display.card_builder import CardBuilder, CardSection, Parameter, Tone

if TYPE_CHECKING:
    from kiln_core import Runner
    from kiln_core.store import Project, SaveResult
    from kiln_sandbox import Grants

SHOWN_CHARS = 66_000
MISSING, UNLOADABLE = "not in the project", "does not load"


def card(
    artifact: Artifact, runner: Runner, facts: dict[str, str], warnings: Iterable[str] = ()
) -> CardBuilder:
    """Describe an artifact in full, with its code folded. `facts` are particular to its kind."""
    view = _heading(artifact, runner, facts, warnings)
    if artifact.path:
        view.facts["Version"] = f"{artifact.id}, by {artifact.created_by}, {artifact.created_at:%F}"
        view.facts["Tests"] = ", ".join(file.name for file in artifact.test_files())
    view.first_line = artifact.origin.first_line
    view.blocks = [
        CardSection(artifact.code_file, clip(artifact.code, SHOWN_CHARS), "code", folded=True)
    ]
    if isinstance(artifact, CodeTool):
        schema = clip(pretty(artifact.parameters_schema), SHOWN_CHARS)
        view.blocks.append(CardSection("Schema", schema, folded=True))
    return view


def defined_card(
    artifact: Artifact,
    runner: Runner,
    facts: dict[str, str],
    warnings: Iterable[str],
    saved: SaveResult[Any] | None,
) -> CardBuilder:
    """Describe an artifact under the cell that defined it: no code, but what its save did."""
    view = _heading(artifact, runner, facts, warnings)
    if saved and runner.project:
        _tell_of_save(view, saved, runner.project)
    return view


def _heading(
    artifact: Artifact, runner: Runner, facts: dict[str, str], warnings: Iterable[str]
) -> CardBuilder:
    view = CardBuilder(artifact.key, [(artifact.kind, "muted"), _state(artifact)])
    view.summary = artifact.description or ""
    view.facts = facts
    if isinstance(artifact, CodeTool):
        view.summary, view.parameters = clip(artifact.tool_description), parameters_of(artifact)
        view.facts["Notes"] = clip(artifact.description or "")
        if has_conversion(artifact.code):
            view.facts["Types"] = "arguments arrive as objects, through pydantic.validate_call"
    if isinstance(artifact, CodeScorer) and not_in_kiln(artifact.scores):
        view.facts["In Kiln"] = "it opens but cannot run, since Kiln has no numbers or labels"
    view.facts |= {
        "Uses": _spell_uses(artifact, runner),
        "Carries": _spell_files(artifact),
        "Granted": spell_grants(runner.grants_for(artifact)),
        "Timeout": f"{artifact.own_timeout} s" if artifact.own_timeout else "",
        "Reuse": "one process serves many calls" if artifact.reuse else "",
    }
    view.warnings = list(warnings)
    return view


def _spell_files(artifact: Artifact) -> str:
    if artifact.files and artifact.kind in ("tool", "scorer"):
        return f"{listed(artifact.files)} (the Kiln app does not give it these)"
    return listed(artifact.files)


def spell_tool(entry: str, runner: Runner) -> tuple[str, str]:
    """Return the name of a tool that an allowlist has, and a note such as "an old version"."""
    kind, owner, name = parse_tool_id(entry)
    catalog, project = runner.catalog, runner.project
    try:
        if kind == "code":
            if (tool := catalog.code_by_id(entry)) is None:
                return f"the tool with the id {owner}", MISSING
            if project and tool.is_archived:
                return tool.key, "an old version" if project.tools.current(tool) else "archived"
            return tool.key, ""
        if kind == "mcp" and project:
            server = project.servers.by_id(owner)
            return name, f"on {server.name}" if server else MISSING
        found = catalog.by_id(entry) if kind in ("built_in", "rag", "task") else None
    except KilnError:
        return f"the tool with the id {owner}", UNLOADABLE
    return found.name if found else name or entry, ""


def missing_tools(artifact: Artifact, runner: Runner) -> list[str]:
    """Name the tools that an artifact lists, and that are not in the project or do not load."""
    spelled = (spell_tool(entry, runner) for entry in artifact.tool_allowlist)
    return [f"{name} ({note})" for name, note in spelled if note in (MISSING, UNLOADABLE)]


def _spell_uses(artifact: Artifact, runner: Runner) -> str:
    spelled = (spell_tool(entry, runner) for entry in (*artifact.tool_allowlist, *artifact.uses))
    return ", ".join(f"{name} ({note})" if note else name for name, note in spelled)


def _state(artifact: Artifact) -> tuple[str, Tone]:
    if artifact.path is None:
        return "draft", "warn"
    return ("archived version", "warn") if artifact.is_archived else ("saved", "good")


def _tell_of_save(view: CardBuilder, saved: SaveResult[Any], project: Project) -> None:
    if is_old := saved.status == "superseded":
        view.warnings.append(f"{saved.message} Here, the name runs this cell's code.")
    else:
        view.notes = [saved.message]
        if isinstance(saved.previous, CodeTool) and (
            callers := authoring.callers_of(project, saved.previous)
        ):
            names = clip(", ".join(caller.key for caller in callers), 300)
            stale = (
                f"Still calling the old version: {names}. Run `%kiln_update {saved.artifact.key}`."
            )
            view.warnings.append(stale)
    label = "From the current version to this one" if is_old else "Changes"
    view.blocks = [CardSection(label, clip(saved.diff, SHOWN_CHARS), "diff", folded=is_old)]


def spell_grants(grants: Grants) -> str:
    return ", ".join(
        [
            *(["the network"] if grants.net else []),
            *(f"read {path}" for path in grants.read),
            *(f"write {path}" for path in grants.write),
            *(f"${name}" for name in grants.env),
        ]
    )


def parameters_of(tool: CodeTool) -> list[Parameter]:
    required = tool.parameters_schema.get("required", [])
    rows = []
    for name, given in tool.parameters_schema["properties"].items():
        schema = given if isinstance(given, dict) else {}
        default = clip(pretty(schema["default"], None), 60) if "default" in schema else "…"
        description = clip(schema.get("description", ""), 500)
        type = clip(_spell_type(schema), 120)
        rows.append(Parameter(name, type, "" if name in required else default, description))
    return rows


def _spell_type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema or "const" in schema:
        return " | ".join(pretty(each, None) for each in schema.get("enum", [schema.get("const")]))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_spell_type, options))
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    match schema.get("type", "any"):
        case "array" if schema.get("items"):
            return f"array[{_spell_type(schema['items'])}]"
        case "object" if schema.get("properties"):
            return f"{{{', '.join(schema['properties'])}}}"
        case "string" if "format" in schema:
            return f"string ({schema['format']})"
        case list(types):
            return " | ".join(types)
        case type:
            return str(type)
