"""Kiln's external tool server files. Secret values are never in them, only their names."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from kiln_core.store.disk import encode, writing
from kiln_core.store.errors import InvalidArtifact
from kiln_core.store.index import Entry
from kiln_core.store.names import NOTES_FILE, folder_name
from kiln_core.store.record import Record, Text
from kiln_core.store.records import Records

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SHAPES = {
    "args": list,
    "secret_env_var_keys": list,
    "secret_header_keys": list,
    "env_vars": dict,
    "headers": dict,
}
_PATHS_NOTE = "paths"
"""In kiln_nb.json, this maps whole paths in Kiln's file to paths relative to the project."""


class ToolServer(Record):
    """An MCP server that a project names. `properties` is as in Kiln's file:

    local_mcp: command, args, env_vars, secret_env_var_keys, is_archived
    remote_mcp: server_url, headers, secret_header_keys, is_archived
    """

    kind = "server"
    stem = "external_tool_server"

    type: Literal["local_mcp", "remote_mcp", "kiln_task"]
    description: Text | None = None
    properties: dict[str, Any] = Field(repr=False)

    @model_validator(mode="after")
    def _check_properties(self) -> Self:
        given = self.properties
        for name, shape in _SHAPES.items():
            value = given.get(name, shape())
            texts = [*value, *value.values()] if isinstance(value, dict) else value
            if not isinstance(value, shape) or not all(isinstance(text, str) for text in texts):
                raise _invalid(f"{name} must be a {shape.__name__} of strings")
        for name in given.get("env_vars", {}):
            if not VARIABLE_NAME.fullmatch(name):
                raise _invalid(f"{name!r} is not a name for an environment variable")
        for name, value in given.get("headers", {}).items():
            if not HEADER_NAME.fullmatch(name):
                raise _invalid(f"{name!r} is not a name for a header")
            if not value or "\r" in value or "\n" in value:
                raise _invalid(f"the header {name} needs a value on one line")
        if "" in (*given.get("secret_env_var_keys", ()), *given.get("secret_header_keys", ())):
            raise _invalid("a secret needs a name")
        command = given.get("command")
        if self.type == "local_mcp" and not (isinstance(command, str) and command.strip()):
            raise _invalid("a local server needs a command")
        has_host = re.match(r"https?://[^/?#\s]", str(given.get("server_url")), re.IGNORECASE)
        if self.type == "remote_mcp" and not has_host:
            raise _invalid("server_url must start with http:// or https:// and name a host")
        return self

    @property
    def is_archived(self) -> bool:
        return bool(self.properties.get("is_archived"))


def _invalid(rule: str) -> InvalidArtifact:
    return InvalidArtifact(f"properties: {rule}.", "properties")


def split_flag(word: str) -> tuple[str, str]:
    """Split `--name=value` after the equals sign. Any other word is all value."""
    flag = found[0] if (found := re.match(r"--?[\w-]+=", word)) else ""
    return flag, word.removeprefix(flag)


def _with_paths(properties: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """Return a server's properties after applying `change` to each value that may be a path."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: changed(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(changed, value))
        flag, path = split_flag(str(value))
        return flag + change(path)

    names = properties.keys() & {"command", "args", "env_vars"}
    return properties | {name: changed(properties[name]) for name in names}


class Servers(Records[ToolServer]):
    """A project's tool servers. Iteration and names leave out the archived.

    Kiln needs whole paths in a server's file. A note beside it says which of them move with the
    project, and a loaded server has those as they are on this machine.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(ToolServer, folder / "external_tool_servers")
        self._folder = folder

    def save(self, server: ToolServer, relative_paths: Iterable[str] = ()) -> ToolServer:
        """Add a server, or update the one with its id or name: allowlists keep pointing at it.

        Paths inside the project move with it, and so do those in `relative_paths`.
        """
        server = ToolServer(**server.model_dump())
        fields = server.model_dump(mode="json")
        fields["properties"] = {"is_archived": False} | fields["properties"]
        for values, secrets in (
            ("env_vars", "secret_env_var_keys"),
            ("headers", "secret_header_keys"),
        ):
            for name in server.properties.get(secrets, ()):
                if name in server.properties.get(values, ()):
                    raise _invalid(f"{name} is a secret, so its value cannot be saved in {values}")
        with writing(self._folder) as writer:
            if (old := self.by_id(server.id) or self.get(server.name)) and old.path:
                known = {*_SHAPES, "command", "server_url", "is_archived"}
                unknown = {k: v for k, v in old.properties.items() if k not in known}
                changes = {name: fields[name] for name in ("name", "type", "description")}
                changes["description"] = server.description or old.description
                entry = next(each for each in self.index.find(old.id) if each.id == old.id)
                moved = self._moved_paths(entry)
                # A clone's save keeps the paths that the file has, so that git sees no change.
                as_saved = {here: saved for saved, here in moved.items()}
                paths = self._relative(server, {*relative_paths, *moved.values()})
                paths = {as_saved.get(whole, whole): path for whole, path in paths.items()}
                properties = _with_paths(fields["properties"], lambda p: as_saved.get(p, p))
                if paths or _PATHS_NOTE in entry.notes:
                    writer.patch(old.path.with_name(NOTES_FILE), {_PATHS_NOTE: paths})
                writer.patch(old.path, changes | {"properties": unknown | properties})
                return self[old.id]
            folder = Path(self.index.folder, folder_name(server.id, server.name))
            record = encode(fields | {"model_type": server.stem})
            files = {folder / f"{server.stem}.kiln": record}
            if paths := self._relative(server, set(relative_paths)):
                files[folder / NOTES_FILE] = encode({_PATHS_NOTE: paths})
            writer.publish(folder, files)
            return self[server.id]

    def _is_current(self, record: ToolServer) -> bool:
        return not record.is_archived

    def _load(self, entry: Entry) -> ToolServer:
        server = super()._load(entry).model_copy(deep=True)  # Its lists are the cache's own.
        if moved := self._moved_paths(entry):
            server.properties = _with_paths(server.properties, lambda path: moved.get(path, path))
        return server

    def _moved_paths(self, entry: Entry) -> dict[str, str]:
        """Map each noted path in a server's file to where it is, as seen from this project."""
        noted = entry.notes.get(_PATHS_NOTE)
        moved = {}
        for saved, path in noted.items() if isinstance(noted, dict) else ():
            here = os.path.abspath(self._folder / str(path))
            # A project that was moved by itself leaves behind the files that were beside it.
            is_left_behind = str(path).startswith("..") and not os.path.exists(here)
            if not (is_left_behind and os.path.exists(saved)):
                moved[saved] = here
        return moved

    def _relative(self, server: ToolServer, outside: set[str]) -> dict[str, str]:
        """Map a server's paths in the project, and those among `outside`, to relative ones."""
        found = {}

        def note(path: str) -> str:
            if path in outside or Path(path).is_relative_to(self._folder):
                with suppress(ValueError):  # It is on another drive.
                    found[path] = Path(os.path.relpath(path, self._folder)).as_posix()
            return path

        _with_paths(server.properties, note)
        return dict(sorted(found.items()))
