"""Work out a tool's schema and description from its code, in the sandbox."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kiln_core.authoring.parsing import CodeError
from kiln_core.authoring.signatures import SourceText, fixed_defaults, signature_of
from kiln_core.base.masking import masked
from kiln_sandbox import Program

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine
    from kiln_core.store import CodeTool
    from kiln_sandbox import Cancel

DRIVER = "kiln_core.guest.schema_entry"
# Naming the libraries gets them a template of their own, so that they slow no tool's calls.
WARM = (DRIVER, "pydantic", "docstring_parser")
Schema = dict[str, Any]
NO_PARAMETERS: Schema = {"type": "object", "properties": {}}


@dataclass(frozen=True)
class Description:
    """What `run`'s signature and docstring say. A parameter with a problem has the schema {}."""

    schema: Schema
    description: str
    problems: dict[str, str]
    documented: list[str]
    unreadable: str = ""
    """Why no signature could be read. The tool may still run with a schema that is given."""
    needs_conversion: bool = False
    """Whether `run` asks for objects, such as dates, that nothing in the code makes from JSON."""

    def raise_for_problems(self) -> None:
        if self.unreadable:
            raise CodeError(self.unreadable)
        if self.problems:
            lines = (f"The parameter `{name}` {text}" for name, text in self.problems.items())
            raise CodeError("\n".join(lines))


def describe(
    runner: Engine, tool: CodeTool, *, strict: bool = True, cancel: Cancel | None = None
) -> Description:
    """Run the tool's top level, confined, and read `run`. The tool's own schema plays no part.

    Raises CallFailed if the top level fails and, if `strict`, CodeError for a parameter that cannot
    be made from JSON.
    """
    filename, first_line = f"<tool {tool.key}>", tool.origin.first_line
    program = Program(tool.code, filename, "tool", first_line, WARM, files=tool.carried)
    written = signature_of(tool.code).parameters
    expressions = {
        name: each.default.expression
        for name, each in written.items()
        if isinstance(each.default, SourceText)
    }
    entry, arguments = f"{DRIVER}:describe", {"default_expressions": expressions}
    result = runner.run(tool, arguments, entry=entry, program=program, cancel=cancel)
    result.raise_for_failure()
    # A description may be built from a secret. A value that the source spells out is saved anyway.
    found = masked(result.value) if masked(tool.code) == tool.code else result.value
    if "replaced_by" in found:
        advice = (
            f"A decorator has replaced run with a {found['replaced_by']} object. If it is another "
            f"library's @tool, remove it, and hand that library {tool.key}.as_function(). A "
            "decorator of your own needs functools.wraps."
        )
        if strict or not found["callable"]:
            raise CodeError(advice)
        return Description(NO_PARAMETERS, "", {}, [], advice)
    if found["yields"]:
        raise CodeError("run yields, but a tool gives one result. Return a list instead.")
    properties = {name: found["properties"].get(name, {}) for name in found["names"]}
    for name, default in fixed_defaults(tool.code).items():
        if name in properties:
            properties[name]["default"] = default
    # A decorator may supply or add parameters, but a wrapper that has none of them is in the way.
    if (found["takes_any"] or properties) and not written.keys() & properties.keys():
        for name, parameter in written.items():
            if parameter.kind is not parameter.VAR_KEYWORD:
                found["problems"][name] = "is hidden by a decorator, which needs functools.wraps."
    schema = {"type": "object", "properties": properties, "required": found["required"]}
    if not found["takes_any"]:
        schema["additionalProperties"] = False
    if found["definitions"]:
        schema["$defs"] = found["definitions"]
    described = Description(
        schema,
        found["description"],
        found["problems"],
        found["documented"],
        needs_conversion=found["needs_conversion"],
    )
    if strict:
        described.raise_for_problems()
    return described


def carry_over(stored: CodeTool, before: Description, after: Description) -> Description:
    """Apply to a stored schema and description only what an edit changed in the code.

    What was written by hand or in the Kiln app is often richer than the signature, so each part
    stays as it is stored unless the code now says something else about that part.
    """
    kept = stored.parameters_schema
    old, new = before.schema, after.schema
    properties, required, problems = dict(kept["properties"]), list(kept.get("required", [])), {}
    for name in old["properties"].keys() - new["properties"].keys():
        properties.pop(name, None)
        required = [other for other in required if other != name]
    for name, schema in new["properties"].items():
        if name in after.problems and after.problems[name] != before.problems.get(name):
            problems[name] = after.problems[name]
        if name not in old["properties"]:
            properties[name] = schema
        elif name in properties:
            properties[name] = _merged(properties[name], old["properties"][name], schema)
        if (name in new["required"]) != (name in old["required"]):
            required = [other for other in required if other != name]
            if name in new["required"]:
                required.append(name)
    merged = kept | {"properties": properties}
    if required or "required" in kept:
        merged["required"] = required
    if "$defs" in new and new["$defs"] != old.get("$defs"):
        merged["$defs"] = kept.get("$defs", {}) | new["$defs"]
    if new.get("additionalProperties") != old.get("additionalProperties"):
        merged["additionalProperties"] = new.get("additionalProperties", True)
    rewritten = after.description and after.description != before.description
    description = after.description if rewritten else stored.tool_description
    return Description(
        merged, description, problems, after.documented, needs_conversion=after.needs_conversion
    )


def _merged(kept: Schema | bool, old: Schema, new: Schema) -> Schema | bool:
    """Apply an edit to one parameter's schema, in three parts: type, description and default."""
    if old == new:
        return kept
    if isinstance(kept, bool):
        return new
    merged: Schema = {}
    for was, before, after in zip(_parts(kept), _parts(old), _parts(new), strict=True):
        merged |= was if before == after else after
    return merged


def _parts(schema: Schema) -> list[Schema]:
    alone = ("description", "default")
    rest = {key: value for key, value in schema.items() if key not in alone}
    return [rest, *({key: schema[key]} if key in schema else {} for key in alone)]
