"""The secrets of servers and models, which stay on this side of the sandbox."""

import logging
import re
from urllib.parse import unquote, urlsplit

from kiln_sandbox.secrets import mask, mask_only, remember

SHORTEST_HIDDEN = 6  # Hiding "1" or "true" would ruin results and protect nothing.
LOGGING_LIBRARIES = ("mcp", "client", "httpx", "httpx2", "httpcore2")
_CREDENTIAL = re.compile(
    r"(?i)(api.?key|access.key(.id)?|(?<![a-z])token|secret(.key)?|password|authorization|cookie)$"
)


class Secrets:
    """The secrets that belong to one server or provider, which are also in the shared registry.

    `hide` keeps these out of what goes into the sandbox. Unlike `mask`, it leaves alone the
    variables that the caller was granted.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __setstate__(self, state: dict[str, dict[str, str]]) -> None:
        """Register the secrets in the process that has been handed them."""
        self._names = state["_names"]
        for value, name in self._names.items():
            remember(name, value)

    def add(self, name: str, value: str) -> None:
        credential = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
        if len(credential) >= SHORTEST_HIDDEN:
            remember(name, credential)
            self._names[credential] = name
        self.add_from_url(credential)

    def add_from_url(self, url: str) -> None:
        if password := password_in(url):
            self.add("password", unquote(password))

    def hide(self, text: str) -> str:
        return mask_only(frozenset(self._names), text)

    def without_credentials(self, text: str) -> str:
        """Take out the keys and passwords, which may be replaced without changing any result."""
        for value, name in self._names.items():
            text = text.replace(value, "") if is_credential(name) else text
        return text


def is_credential(name: str) -> bool:
    """Tell whether a variable's or header's name says that its value only signs in somewhere."""
    return bool(_CREDENTIAL.search(name))


def password_in(url: str) -> str | None:
    try:
        return urlsplit(url).password
    except ValueError:
        return None


def variable_name(*words: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", "_".join(words).upper())


def mask_library_logs() -> None:
    """Mask secrets in the client libraries' logs, which quote addresses and stray output."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in LOGGING_LIBRARIES:
            logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = mask(record.getMessage()), None
    if record.name.startswith("mcp.client"):
        record.exc_info = None  # Its parser quotes a bad line in pieces too short to recognise.
    return True
