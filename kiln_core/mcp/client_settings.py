"""Find the servers in an MCP client's settings, as editors save them and people paste them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from kiln_core.mcp.errors import BadServer

MAX_SETTINGS_BYTES = 10 * 2**20
MAX_SERVERS = 200
# Closing marks are optional, so that text which lacks them is still read only once.
STRING = r'"(?:[^"\\]|\\.)*+"?'
# A pasted code fence is skipped as a comment is.
COMMENT = re.compile(rf"({STRING})|(?://|```)[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
TRAILING_COMMA = re.compile(rf"({STRING})|,(?=\s*+(?:[\]}}]|\Z))", re.DOTALL)


def entries_in(settings: str | bytes | Mapping[str, Any]) -> dict[str, Any]:
    """Return the enabled servers of a client's settings, by name."""
    servers = _servers_in(_parsed(settings) if isinstance(settings, str | bytes) else settings)
    if not isinstance(servers, Mapping) or not 0 < len(servers) <= MAX_SERVERS:
        raise BadServer(
            f'Expected {{"mcpServers": {{"NAME": {{"command": ...}}}}}}, with 1 to {MAX_SERVERS} '
            "servers."
        )
    enabled = {
        name: entry
        for name, entry in servers.items()
        if not isinstance(entry, Mapping)
        or (entry.get("disabled") is not True and entry.get("enabled") is not False)
    }
    if not enabled:
        raise BadServer("Every server in these settings is marked as disabled.")
    return enabled


def _parsed(settings: str | bytes) -> Any:
    if len(settings) > MAX_SETTINGS_BYTES:
        raise BadServer(f"These settings are over {MAX_SETTINGS_BYTES >> 20} MB.")
    try:
        text = (
            settings
            if isinstance(settings, str)
            else settings.decode(json.detect_encoding(settings))
        )
        text = TRAILING_COMMA.sub(_blanked, COMMENT.sub(_blanked, text.removeprefix("\ufeff")))
        if not text.strip():
            raise BadServer("These settings are empty.")
        # A server's README often shows only the lines that go inside the braces.
        return json.loads(f"{{{text}}}" if text.lstrip().startswith('"') else text)
    except UnicodeError:
        raise BadServer("These settings are in no Unicode encoding. Save as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BadServer(f"These settings are not JSON. {error}") from None


def _blanked(found: re.Match[str]) -> str:
    """Keep a string, and turn anything else into spaces so that errors keep their positions."""
    return found[1] or re.sub(r".", " ", found[0])


def _servers_in(settings: Any) -> Any:
    if not isinstance(settings, Mapping):
        return None
    for key in ("mcpServers", "servers", "mcp.servers", "context_servers"):
        if key in settings:
            return settings[key]
    if all(isinstance(e, Mapping) and e.keys() & {"command", "url"} for e in settings.values()):
        return settings
    inner = settings.get("mcp")
    return inner.get("servers") if isinstance(inner, Mapping) else None
