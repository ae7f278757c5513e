"""Turn a server's file into the command to start or the address to contact."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kiln_core.base.credentials import Secrets, variable_name
from kiln_core.mcp.definitions import REFERENCE
from kiln_core.mcp.errors import BadServer
from kiln_core.store import ToolServer

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")


@dataclass(frozen=True)
class Launch:
    """How to start a local server, with its secrets filled in."""

    command: str
    args: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    secrets: Secrets
    folder_name: str | None
    """The name of the folder that keeps the files it writes, or None for a temporary one."""


@dataclass(frozen=True)
class Address:
    """How to reach a remote server, with its secrets filled in."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: Secrets


def describe(server: ToolServer) -> str:
    """Return all that a server's file asks for as one line, without secrets or invisible text."""
    plain, secret_keys = _settings(server)
    if server.type == "local_mcp":
        words = [server.properties["command"], *(server.properties.get("args") or ())]
        text = " ".join(
            [*(f"{name}={shlex.quote(value)}" for name, value in plain.items()), shlex.join(words)]
        )
    else:
        text = server.properties["server_url"]
        text += f" with the headers {json.dumps(plain)}" if plain else ""
    text += f" (secrets: {', '.join(secret_keys)})" if secret_keys else ""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def identity(target: Launch | Address) -> str:
    """Describe a server for a resume to compare: its settings without keys, and its script."""
    if isinstance(target, Address):
        words = [target.url, *(f"{name}={value}" for name, value in sorted(target.headers.items()))]
    else:
        words = [target.command, *target.args]
        scripts = [word for word in words if word.endswith(SCRIPTS) and os.path.isfile(word)]
        words += [repr(Path(script).read_bytes()) for script in scripts]
        words += [f"{name}={value}" for name, value in sorted(target.env.items())]
    return target.secrets.without_credentials("\n".join(words))


def resolve(
    server: ToolServer, typed: Mapping[str, str], project: Path | None = None
) -> Launch | Address:
    """Fill in a server's secrets. `typed` holds those given when it was added in this process."""
    secrets = Secrets()

    def filled(text: str) -> str:
        return REFERENCE.sub(lambda found: _variable(server, found, secrets), text)

    plain, secret_keys = _settings(server)
    values = {name: filled(value) for name, value in plain.items()}
    for key in secret_keys:
        values[key] = filled(typed[key]) if key in typed else _stored_secret(server, key)
        if not _is_path(values[key]):
            secrets.add(key, values[key])
    if server.type == "remote_mcp":
        headers = {name: value.strip() for name, value in values.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise BadServer(f"The header {name} of {server.name!r} must be one line of ASCII.")
        return Address(filled(server.properties["server_url"]), headers, secrets)
    args = [filled(word) for word in server.properties.get("args") or ()]
    owner = os.fsencode(f"{project}/{server.name}")
    folder_name = hashlib.sha256(owner).hexdigest()[:16] if project else None
    return Launch(filled(server.properties["command"]), args, values, secrets, folder_name)


def _settings(server: ToolServer) -> tuple[dict[str, str], list[str]]:
    """Return a server's plain variables or headers, and the names of the secret ones."""
    local = server.type == "local_mcp"
    plain = server.properties.get("env_vars" if local else "headers") or {}
    secret = server.properties.get("secret_env_var_keys" if local else "secret_header_keys") or []
    return {name: value for name, value in plain.items() if name not in secret}, secret


def _variable(server: ToolServer, reference: re.Match[str], secrets: Secrets) -> str:
    name, default = reference.groups()
    if value := os.environ.get(name):
        if not _is_path(value):
            secrets.add(name, value)
        return value
    if default is None:
        raise BadServer(f"The MCP server {server.name!r} needs the environment variable {name}.")
    return default


def _is_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def _stored_secret(server: ToolServer, key: str) -> str:
    """Return a secret from its most particular source, since two servers may share its name."""
    own = variable_name("KILN_MCP", server.name, key)
    local = server.type == "local_mcp"
    value = os.environ.get(own) or _kiln_secrets().get(f"{server.id}::{key}")
    if value := value or (local and os.environ.get(key)):
        return str(value)
    raise BadServer(
        f"The MCP server {server.name!r} needs its secret {key}. Set the environment variable "
        f"{f'{key} or {own}' if local else own}, or enter it in the Kiln app."
    )


def _kiln_secrets() -> Mapping[str, object]:
    import yaml

    path = Path.home() / ".kiln_ai" / "settings.yaml"
    try:
        settings = yaml.safe_load(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, yaml.YAMLError) as error:  # A YAML error's text would quote the file.
        raise BadServer(f"Kiln's settings, {path}, do not load ({type(error).__name__}).") from None
    secrets = settings.get("mcp_secrets") if isinstance(settings, dict) else None
    return secrets if isinstance(secrets, dict) else {}
