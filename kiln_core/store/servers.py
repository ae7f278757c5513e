"""Kiln's external tool server files. Secret values are never in them, only their names."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from kiln_core.store.disk import encode, writing
from kiln_core.store.errors import InvalidArtifact
from kiln_core.store.index import Entry
from kiln_core.store.names import folder_name
from kiln_core.store.record import Record, Text
from kiln_core.store.records import Records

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


class Servers(Records[ToolServer]):
    """A project's tool servers. Iteration and names leave out the archived."""

    def __init__(self, folder: Path) -> None:
        super().__init__(ToolServer, folder / "external_tool_servers")
        self._folder = folder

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
            folder = Path(self.shelf.folder, folder_name(server.id, server.name))
            record = encode(fields | {"model_type": server.stem})
            writer.publish(folder, {folder / f"{server.stem}.kiln": record})
            return self[server.id]

    def _is_current(self, record: ToolServer) -> bool:
        return not record.is_archived

    def _load(self, entry: Entry) -> ToolServer:
        return super()._load(entry).model_copy(deep=True)  # Its lists are the cache's own.
