"""A tool in two screens: define it, then write and run its code."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import combining, normalize

from kiln_core import authoring
from kiln_core.authoring.conversion import seems_unconverted, with_conversion
from kiln_core.authoring.gathering import gather
from kiln_core.base.errors import KilnError
from kiln_core.store import CodeTool, InvalidArtifact
from kiln_core.store.carried import CarriedFiles
from kiln_nb.widgets.calling_editor import CallingEditor
from kiln_nb.widgets.examples import PYTHON_TYPES, TOOL_EXAMPLES, tool_stub
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.parameters import AS_TEXT, JSON_FIELD, Parameters, type_of

if TYPE_CHECKING:
    from kiln_core.authoring import Description, Draft

NEW_SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
ON_FIRST_SCREEN = ("name", "tool_function_name", "tool_description", "timeout_seconds", "parameter")


def function_name_for(name: str) -> str:
    """Suggest a function name for a display name: "Größe prüfen" gives grosse_prufen."""
    letters = (c for c in normalize("NFKD", name.casefold()) if c.isascii() or not c.isalpha())
    words = re.findall("[a-z0-9]+", "".join(c for c in letters if not combining(c)))
    return "_".join(words).lstrip("0123456789_")[:64]


class ToolForm(CallingEditor):
    template, model, blank_code = "tool_form.html", CodeTool, "def run(**arguments): ..."
    defining = (*ON_FIRST_SCREEN, "code", "reuse", "use ")
    settings_kept = ("stub", AS_TEXT)
    key_field = "tool_function_name"
    examples = tuple(TOOL_EXAMPLES)

    def prepare(self) -> None:
        super().prepare()
        self.parameters = self.parts["parameters"] = Parameters(self)
        self.tab = "code" if self.focus == "code" else "define"
        self._suggested_key = ""

    def fill(self, artifact: Any) -> None:
        super().fill(artifact)
        self.values |= {
            "tool_function_name": artifact.key if artifact else "",
            "tool_description": artifact.tool_description if artifact else "",
        }
        self.parameters.load(artifact.parameters_schema if artifact else NEW_SCHEMA)

    def copy_of(self, artifact: Any) -> Any:
        self._suggested_key = f"{artifact.key}_copy"
        return super().copy_of(artifact).own_copy(tool_function_name=self._suggested_key)

    @property
    def key(self) -> str:
        return str(self.values["tool_function_name"].strip())

    def schema(self) -> dict[str, Any]:
        return self.parameters.schema()

    def edited(self, name: str) -> None:
        super().edited(name)
        if name == "tool_function_name" and not self.values["name"].strip():
            self.errors.pop("name", None)
        elif name == "name" and not self.bases and self.key in ("", self._suggested_key):
            self._suggested_key = function_name_for(self.values["name"])
            self.values["tool_function_name"] = self._suggested_key
            self.errors.pop("tool_function_name", None)

    def bring_up(self, field: str) -> bool:
        if field == JSON_FIELD and not self.parameters.as_text:
            return False
        if field.startswith(ON_FIRST_SCREEN):
            self.tab = "define"
        return super().bring_up(field)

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
        name = self.values["name"].strip()
        if not name or (self.bases and name == self.bases[0].key != self.key):
            name = made.artifact.name  # It has no name but its function's, and follows that.
        return replace(made, artifact=made.artifact.changed(name=name))

    def mismatch(self) -> str:
        """Say how `run` differs from the parameters, or nothing while either is half typed."""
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
            is_edited = not self.origin or self.code != self.origin.code.replace("\r\n", "\n")
            if is_edited and (plain := seems_unconverted(self.code)):
                found.append(f"`{plain}` would arrive as plain JSON, and not as its type.")
            return " ".join(found).strip()
        return ""

    def on_tab(self, tab: str) -> None:
        if self.tab == "define" != tab:
            self.errors, self.notices = {}, []
            stub = tool_stub(self.schema())
            self.draft(self.blank_code)
            if self.code in ("", self.values["stub"]):
                self.values["code"] = self.values["stub"] = stub
            self.panels["run"].reload()
        super().on_tab(tab)
        self.focus = {"define": "name", "code": "code"}.get(tab, "")

    def on_next(self) -> None:
        self.on_tab("code")

    def on_example(self, name: str = "") -> None:
        """Start again from an example, or from a stub of the parameters."""
        schema = self.parameters.schema()
        if not name:
            self.replace_code(stub := tool_stub(schema))
            self.values["stub"] = stub
            return
        undo = self.undo_button()
        self.replace_code(TOOL_EXAMPLES[name].code)
        for entry in TOOL_EXAMPLES[name].uses:
            self.allow(entry)
        if not self.notices and schema["properties"]:
            self.tell("The parameters are now the example's.", "warn", undo)
        self.on_follow()

    def on_follow(self) -> None:
        """Make the parameters what the code says, keeping what was typed about each."""
        runner, code = self.session.runner, self.code
        settings = self.settings()
        tool = authoring.draft_tool(
            runner, self.key, "def run(): ...", schema=NEW_SCHEMA, description="-", **settings
        ).artifact
        with self.reporting("code"):
            tool = self.with_origin(tool.changed(code=code, files=self.carried_by(code, tool)))
            describe = partial(authoring.describe, runner, tool)
            self.start("follow", lambda cancel: partial(self._follow, describe(cancel=cancel)))

    def carried_by(self, code: str, blank: CodeTool) -> CarriedFiles:
        """Return the files of a draft with no code yet, and the modules that `code` imports."""
        kept = CarriedFiles.of((self.origin or blank).carried.contents | blank.carried.contents)
        return gather(code, blank.files_named, Path.cwd(), kept, reread_named=False)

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
        if found.needs_conversion:
            self.values["code"] = with_conversion(self.code)
        self.parameters.load(typed | found.schema | {"properties": properties})
        self.panels["run"].reload()


def _fits(found: dict[str, Any], typed: dict[str, Any]) -> bool:
    """Return whether the code's type is the typed one, perhaps with None as its default."""
    options = [each for each in found.get("anyOf", [found]) if each != {"type": "null"}]
    return len(options) == 1 and "type" in typed and options[0].get("type") == typed["type"]
