"""A tool in two screens: define it, then write and run its code."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core import authoring
from kiln_core.base.errors import KilnError
from kiln_core.store import CodeTool, InvalidArtifact
from kiln_nb.widgets.editing import Editor
from kiln_nb.widgets.examples import PYTHON_TYPES, TOOL_EXAMPLES, tool_stub
from kiln_nb.widgets.inputs import Inputs
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.parameters import JSON_FIELD, Parameters, type_of
from kiln_nb.widgets.running import ToolRun

if TYPE_CHECKING:
    from kiln_core.authoring import Description, Draft
    from kiln_nb.session import Session

NEW_SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
DEFINING = ("name", "tool_function_name", "tool_description", "timeout_seconds", "parameter")


class ToolForm(Editor):
    template = "tool_form.html"
    examples = tuple(TOOL_EXAMPLES)
    run: ToolRun

    def __init__(self, session: Session, tool: CodeTool | None = None, copy: bool = False) -> None:
        super().__init__(session, CodeTool, tool, copy)
        self.values |= {
            "tool_function_name": tool.key + "_copy" * copy if tool else "",
            "tool_description": tool.tool_description if tool else "",
        }
        schema = tool.parameters_schema if tool else NEW_SCHEMA
        self.parameters = Parameters(self, schema)
        self.run = ToolRun(self, schema)
        self.tab, self.focus = ("code", "code") if self.base else ("define", "name")
        self._names_itself = not self.base

    @property
    def key(self) -> str:
        return str(self.values["tool_function_name"].strip())

    def edited(self, name: str) -> None:
        super().edited(name)
        if name == "tool_function_name":
            self._names_itself = not self.key
            if not self.values["name"].strip():
                self.errors.pop("name", None)
        elif name == "name" and self._names_itself:
            words = re.findall("[a-z0-9]+", self.values["name"].lower())
            self.values["tool_function_name"] = "_".join(words).lstrip("0123456789_")[:64]
            self.errors.pop("tool_function_name", None)

    def shows(self, field: str) -> bool:
        if field == JSON_FIELD and not self.parameters.as_text:
            return False
        if field.startswith(DEFINING):
            self.tab = "define"
        elif field == "code":
            self.tab = "code"
        return super().shows(field)

    def draft(self, code: str) -> Draft[CodeTool]:
        if not self.key and not self.values["name"].strip():
            raise FieldError("name", "Give it a name, such as Word count.")
        if not self.key:
            raise FieldError("tool_function_name", "Give it a name, such as word_count.")
        description, schema = self.values["tool_description"], self.parameters.schema()
        if not description.strip():
            raise FieldError("tool_description", "Say what it does: a model goes by this.")
        try:
            made = authoring.draft_tool(
                self.session.runner,
                self.key,
                code,
                schema=schema,
                description=description,
                **self.settings(),
            )
        except InvalidArtifact as error:
            if error.field == JSON_FIELD and self.mismatch():
                raise FieldError("code", "Make run and the parameters agree first.") from None
            raise
        name = self.values["name"].strip() or made.artifact.name
        return replace(made, artifact=made.artifact.changed(name=name))

    def mismatch(self) -> str:
        """How `run` differs from the parameters. Nothing, while either is half typed."""
        with suppress(KilnError, ValueError):
            schema = self.parameters.schema()
            found = [authoring.mismatch(self.code, schema) or ""]
            for name, parameter in authoring.signature_of(self.code).parameters.items():
                own = schema["properties"].get(name)
                wanted, written = PYTHON_TYPES.get(type_of(own)), repr(parameter.annotation)
                if own is None and parameter.default is not parameter.empty:
                    found.append(f"run takes `{name}`, but the schema does not have it.")
                elif wanted and written != wanted and written in PYTHON_TYPES.values():
                    found.append(f"`{name}` is {written} in run, but {wanted} in the schema.")
            return " ".join(found).strip()
        return ""

    def on_tab(self, tab: str) -> None:
        if self.tab == "define" != tab:
            self.errors, self.notices = {}, []
            stub = tool_stub(schema := self.parameters.schema())
            self.draft("def run(**arguments): ...")
            if self.code in ("", self.stub):
                self.values["code"] = self.stub = stub
            self.run.inputs = Inputs(self, schema)
        super().on_tab(tab)
        self.focus = {"define": "name", "code": "code"}.get(tab, "")

    def on_next(self) -> None:
        self.on_tab("code")

    def on_example(self, name: str = "") -> None:
        """Start again from an example, or from a stub of the parameters."""
        schema = self.parameters.schema()
        if not name:
            self.replace_code(stub := tool_stub(schema))
            self.stub = stub
            return
        self.replace_code(TOOL_EXAMPLES[name].code, undo=partial(self._set_schema, schema))
        for entry in TOOL_EXAMPLES[name].uses:
            self.picker.choose(entry)
        if not self.notices and schema["properties"]:
            self.tell("The parameters are now the example's.", "warn", "Undo", "undo")
        self.on_follow()

    def on_follow(self) -> None:
        """Make the parameters what the code says, keeping what was typed about each."""
        runner, code = self.session.runner, self.code
        settings = self.settings()
        tool = authoring.draft_tool(
            runner, self.key, "def run(): ...", schema=NEW_SCHEMA, description="-", **settings
        ).artifact
        with self.reporting("code"):
            tool = self._finished(tool.changed(code=code))
            describe = partial(authoring.describe, runner, tool)
            self.start("follow", lambda cancel: partial(self._follow, describe(cancel=cancel)))

    def _follow(self, found: Description) -> None:
        typed, properties = self.parameters.schema(), {}
        for name, own in found.schema["properties"].items():
            before = typed["properties"].get(name)
            if not isinstance(before, dict):
                properties[name] = own
                continue
            is_same_type = own.keys() <= {"description", "default"} or _fits(own, before)
            kept = {k: v for k, v in before.items() if k == "description" or is_same_type}
            kept.pop("default", None)
            said = {k: v for k, v in own.items() if k != "anyOf" or not is_same_type}
            properties[name] = said | kept | ({"enum": own["enum"]} if "enum" in own else {})
        self._set_schema(typed | found.schema | {"properties": properties})

    def _set_schema(self, schema: dict[str, Any]) -> None:
        self.parameters.load(schema)
        self.run.inputs = Inputs(self, schema)


def _fits(found: dict[str, Any], typed: dict[str, Any]) -> bool:
    """Whether the code's type is the typed one, perhaps with None as its default."""
    options = [each for each in found.get("anyOf", [found]) if each != {"type": "null"}]
    return len(options) == 1 and "type" in typed and options[0].get("type") == typed["type"]
