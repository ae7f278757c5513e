"""Turn an `mcpServers` entry into what a server's file holds, with the secrets set apart."""

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.aliases import AliasChoices

from kiln_core.base.credentials import password_in
from kiln_core.mcp.errors import BadServer
from kiln_core.store.servers import HEADER_NAME, VARIABLE_NAME, split_flag

REFERENCE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
BARE_REFERENCE = re.compile(r"^((?:(?i:bearer|basic|token) |[\w-]+=)?)\$([A-Z_][A-Z0-9_]*)$")
EDITOR_VARIABLE = re.compile(r"\$\{(input:|workspaceFolder|workspaceRoot|userHome)")
SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie)(?![a-z])"
    r"|(?<![a-z])(pass|pwd|pat|auth|dsn|sig|signature|webhook)(?![a-z])",
    re.IGNORECASE,
)
ABOUT_A_SECRET = re.compile(r"^-*no-|[-_](file|path|dir|url|name|type|mode)$", re.IGNORECASE)
RANDOM_WORD = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}")


@dataclass(frozen=True)
class Definition:
    """A server's type and properties, as Kiln's file has them, and what that file leaves out."""

    type: str
    properties: dict[str, Any]
    secrets: dict[str, str] = field(repr=False)
    """The secrets by key, as typed. A `${NAME}` is still to be read from the environment."""
    relative_paths: tuple[str, ...] = ()
    """The whole paths in `properties` that were typed as relative ones."""


class _Entry(BaseModel):
    """One server in a client's settings. Keys that only some clients know are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: str | None = Field(None, validation_alias=AliasChoices("type", "transport"))
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    env_file: str | None = Field(None, validation_alias="envFile")
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}

    @field_validator("args", "env", "headers", mode="before")
    @classmethod
    def _as_meant(cls, given: Any, info: ValidationInfo) -> Any:
        if given is None:
            return [] if info.field_name == "args" else {}
        if isinstance(given, dict):
            return {name: _spelled_out(value) for name, value in given.items()}
        return list(map(_spelled_out, given)) if isinstance(given, list) else given


def _spelled_out(value: Any) -> Any:
    """Return a boolean as text, and `Bearer $TOKEN` as `Bearer ${TOKEN}`."""
    if isinstance(value, bool):
        return json.dumps(value)
    return BARE_REFERENCE.sub(r"\1${\2}", value) if isinstance(value, str) else value


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.sep == "\\":  # On Windows a backslash is part of a path.
        lexer.escape = ""
    return list(lexer)


def entry_from(typed: str | list[str]) -> dict[str, Any]:
    """Return the entry for a URL or a command line, whole or already split into words."""
    try:
        words = _words(typed) if isinstance(typed, str) else typed
    except ValueError as error:
        raise BadServer(f"The command cannot be read: {error}.") from None
    if not words:
        raise BadServer("Give the server's command or its URL.")
    if len(words) == 1 and "://" in words[0]:
        return {"url": words[0]}
    if re.match(r"(localhost|[\w-]+(\.[\w-]+)+)(:\d+(/|$)|/)", words[0]) and not os.path.exists(
        words[0]
    ):
        raise BadServer("That looks like an address. Start it with http:// or https://.")
    return {"command": words[0], "args": words[1:]}


def define(settings: object, project: Path | None = None) -> Definition:
    """Check one entry. A relative path in it is looked for here, and then in `project`."""
    try:
        entry = _Entry.model_validate(settings)
    except ValidationError as error:  # Its own text would quote the values.
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BadServer(f"{where}: {first['msg']}." if where else "Expected an object.") from None
    if bool(entry.command) == bool(entry.url):
        raise BadServer("A server needs either a `command` or a `url`.")
    if entry.type == "sse":
        raise BadServer("The old SSE transport is not supported. Give its streamable HTTP address.")
    if entry.cwd or entry.env_file:
        raise BadServer("Kiln's files have no `cwd` or `envFile`. Use whole paths, and `env`.")
    if (entry.command and entry.headers) or (entry.url and (entry.env or entry.args)):
        raise BadServer("Headers go with a URL; arguments and variables go with a command.")
    for text in (entry.command, entry.url, *entry.args, *(entry.env | entry.headers).values()):
        if found := EDITOR_VARIABLE.search(text or ""):
            raise BadServer(
                f"Only an editor can fill in ${{{found[1]}...}}. Write the value, or ${{VARIABLE}} "
                "to read it from the environment."
            )
    return (
        _local(entry.command, entry, project) if entry.command else _remote(entry.url or "", entry)
    )


def _local(command: str, entry: _Entry, project: Path | None) -> Definition:
    words, env = [command, *entry.args], {}
    while len(words) > 1 and (setting := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0])):
        env[setting[1]], words = _spelled_out(setting[2]), words[1:]  # As in a shell.
    relative: list[str] = []

    def anchored(word: str) -> str:
        flag, given = split_flag(word)
        whole = _whole_path(given, project)
        if whole != given and not given.startswith("~") and not os.path.isabs(given):
            relative.append(whole)
        return flag + whole

    command, *args = map(anchored, words)
    for position, (flag, word) in enumerate(
        zip(["", command, *args], [command, *args], strict=False)
    ):
        named = re.fullmatch(r"([\w-]+)(?:=|: *)(?!//)(.*)", word)
        follows_flag = flag.startswith("-") and "=" not in flag and not word.startswith("-")
        name, value = named.groups() if named else (flag if follows_flag else "", word)
        if _looks_secret(name, value):
            raise _would_be_saved(f"Argument {position}")
    plain, secrets = _split(env | entry.env, VARIABLE_NAME, "an environment variable")
    plain = {name: anchored(value) for name, value in plain.items()}
    properties: dict[str, Any] = {"command": command, "args": args, "env_vars": plain}
    properties["secret_env_var_keys"] = list(secrets)
    return Definition("local_mcp", properties, secrets, tuple(relative))


def _remote(url: str, entry: _Entry) -> Definition:
    if not re.match(r"https?://[^/\s]+\S*\Z", url):
        raise BadServer("A server's URL starts with http:// or https://, and has no spaces.")
    if _looks_secret("", url):
        raise _would_be_saved("The URL")
    plain, secrets = _split(entry.headers, HEADER_NAME, "a header")
    properties = {"server_url": url, "headers": plain, "secret_header_keys": list(secrets)}
    return Definition("remote_mcp", properties, secrets)


def _split(
    values: dict[str, str], valid_name: re.Pattern[str], what: str
) -> tuple[dict[str, str], dict[str, str]]:
    plain: dict[str, str] = {}
    secrets: dict[str, str] = {}
    for name, value in values.items():
        if not valid_name.fullmatch(name):
            raise BadServer(f"{name[:20]!r} cannot be the name of {what}.")
        is_secret = REFERENCE.search(value) or _looks_secret(name, value)
        (secrets if is_secret else plain)[name] = value
    return plain, secrets


def _looks_secret(name: str, value: str) -> bool:
    """Return whether a value, apart from its references to the environment, should not be saved."""
    literal = REFERENCE.sub("", value)
    if not literal or os.path.exists(literal):
        return False
    if SECRET_NAME.search(name) and not ABOUT_A_SECRET.search(name) and literal == value:
        return True
    if re.match(r"[\w+]+://", literal):
        try:
            query = parse_qsl(urlsplit(literal).query)
        except ValueError:
            query = []
        if password_in(literal) or any(SECRET_NAME.search(key) for key, _ in query):
            return True
    pinned_version = r"(@|#|sha256:)[0-9a-f]{40,64}\b"
    return bool(RANDOM_WORD.search(re.sub(pinned_version, "", literal)))


def _would_be_saved(where: str) -> BadServer:
    return BadServer(
        f"{where} seems to hold a secret, which would be saved in the project. Put that part in "
        "an environment variable, and write ${VARIABLE} in its place."
    )


def _whole_path(word: str, project: Path | None) -> str:
    """Return a word that names a file as its whole path, and any other word as it is.

    Kiln starts a server in a folder of its own, as we do, so a relative path would miss.
    """
    path = os.path.expanduser(word)
    if re.search(r"[./\\]", path):
        for folder in ("", project or ""):
            if os.path.exists(found := os.path.join(folder, path)):
                return os.path.abspath(found)
    is_new_file = re.match(r"\.\.?[/\\]|~[/\\]", word)
    return os.path.abspath(path) if is_new_file else word
