"""Kiln's external tool server files. Secret values are never in them, only their names."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from kiln_core.store.catalogue import Problem
from kiln_core.store.disk import encode, writing
from kiln_core.store.errors import Ambiguous, InvalidArtifact, LoadError, NotFound
from kiln_core.store.index import Entry, shelf_at
from kiln_core.store.names import folder_name
from kiln_core.store.record import Record, Text

_SHAPES = {
    "args": list,
    "secret_env_var_keys": list,
    "secret_header_keys": list,
    "env_vars": dict,
    "headers": dict,
}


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
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise _invalid(f"{name!r} is not a name for an environment variable")
        for name, value in given.get("headers", {}).items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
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


class Servers:
    """A project's tool servers, by name or id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shelf = shelf_at(folder / "external_tool_servers", ToolServer.stem)

    def __iter__(self) -> Iterator[ToolServer]:
        """Those that load and are not archived."""
        return (server for server in self.all() if not server.is_archived)

    def all(self) -> list[ToolServer]:
        return [found for found in self._read() if isinstance(found, ToolServer)]

    @property
    def problems(self) -> list[Problem]:
        return [Problem(e.path, e.cause) for e in self._read() if isinstance(e, LoadError)]

    def __getitem__(self, name: str) -> ToolServer:
        if server := self.get(name):
            return server
        raise NotFound.among("server", name, (server.name for server in self))

    def get(self, name: str) -> ToolServer | None:
        self._shelf.all()
        named = map(_load, self._shelf.find(name))
        found = [server for server in named if not server.is_archived or server.id == name]
        if len(found) > 1:
            ids = " or ".join(server.id for server in found)
            raise Ambiguous(f"Several servers are named {name!r}. Use an id: {ids}.")
        return found[0] if found else None

    def by_id(self, id: str) -> ToolServer | None:
        return next((_load(entry) for entry in self._shelf.find(id) if entry.id == id), None)

    def save(self, server: ToolServer) -> ToolServer:
        """Add a server, or update the one with its id or name: allowlists keep pointing at it."""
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
                writer.patch(old.path, changes | {"properties": unknown | fields["properties"]})
                return self[old.id]
            folder = Path(self._shelf.folder, folder_name(server.id, server.name))
            record = encode(fields | {"model_type": server.stem})
            writer.publish(folder, {folder / f"{server.stem}.kiln": record})
            return self[server.id]

    def _read(self) -> Iterator[ToolServer | LoadError]:
        for entry in self._shelf.all():
            try:
                yield _load(entry)
            except LoadError as error:
                yield error


def _load(entry: Entry) -> ToolServer:
    if entry.error:
        raise LoadError(entry.error.path, entry.error.cause)
    return ToolServer.from_record(Path(entry.file), entry.document).model_copy(deep=True)
