"""Say what the sandbox refused, and which flag allows it."""

import os
import re
import shlex
import socket
from collections.abc import Iterator

from kiln_sandbox.paths import is_below
from kiln_sandbox.secrets import mask
from kiln_sandbox.source import Source

MOST = 3
_DENIED = re.compile(
    r"Permission ?(denied|Error)|not permitted|(unable|failed) to open|readonly", re.I
)
_OFFLINE = re.compile(r"name resolution|resolve host|lookup address|Network is unreachable", re.I)
_PATH = re.compile(r"""'(/[^'\n]+)'|"(/[^"\n]+)"|(?<![\w/:'"])(/[^\s:'",)]+)""")
_MISSING_FILE = re.compile(r"No such file or directory[^'\n]*'([^'/][^'\n]*)'")
# Libraries look in these and carry on without. They matter only when an error names them.
_OPTIONAL = ("/proc/", "/sys/", "/etc/", "/dev/", "/run/", "/var/", "/usr/")


def explain(
    source: Source, scratch: str, attempts: list[tuple[str, str]], error: str, traceback: str
) -> tuple[str, ...]:
    """`error` is the text of a failure and its causes, and is empty after a success."""
    found = [*_variables(source, error, traceback), *_relative_paths(error), *_modules(error)]
    if source.readable is not None:
        found += _network(source, attempts, error)
        if "multiprocessing" in traceback and _DENIED.search(error):
            found.append("multiprocessing does not work in the sandbox. Use threads or subprocess.")
        else:
            found += _files(source, source.readable, scratch, attempts, error)
    return tuple(dict.fromkeys(map(mask, found)))[:MOST]


def _network(source: Source, attempts: list[tuple[str, str]], error: str) -> Iterator[str]:
    hosts = [target for access, target in attempts if access == "net"]
    is_denied = bool(_DENIED.search(error))
    families = {target for access, target in attempts if access == "socket" and is_denied}
    if str(int(socket.AF_UNIX)) in families and "denied: '" not in error and not hosts:
        yield "The sandbox refused a Unix socket. No flag allows one; use TCP with --allow-net."
    wants_network = families & {str(int(socket.AF_INET)), str(int(socket.AF_INET6))}
    if not source.setup.grants.net and (hosts or wants_network or _OFFLINE.search(error)):
        host = f" ({hosts[-1][:200]})" if hosts else ""
        yield f"The sandbox refused the network{host}. Allow it with --allow-net."


def _files(
    source: Source,
    readable: tuple[str, ...],
    scratch: str,
    attempts: list[tuple[str, str]],
    error: str,
) -> Iterator[str]:
    tried = [attempt for attempt in reversed(attempts) if attempt[0] in ("read", "write", "either")]
    for line in filter(_DENIED.search, error.splitlines()):
        named = ["".join(match) for match in _PATH.findall(line)[:5]]
        seen = {path for _, path in tried}
        tried += [("either", path) for path in named if path not in seen]
    writable = [scratch, os.devnull, *map(os.path.realpath, source.setup.grants.write)]
    for access, given in dict.fromkeys(tried):
        if "\0" in given or given.startswith((scratch, "/proc/self/fd/", "/dev/std")):
            continue
        path = os.path.realpath(given)
        if access == "either" and path in writable and _DENIED.search(error):
            path = given = f"{path}-journal"  # SQLite writes this beside the granted file.
        exists, can_read = os.path.exists(path), is_below(path, readable)
        if is_below(path, writable) or (path.startswith(_OPTIONAL) and given not in error):
            continue
        is_write = access == "write" or (access == "either" and not exists)
        if can_read and _DENIED.search(error):  # What is readable can only have been refused this.
            is_write |= access == "either" or given in error
        if given.startswith("/proc/"):
            yield f"The sandbox refused {given}: it shows no process's details."
        elif is_write:
            place = path if exists and not os.path.isdir(path) else _existing_folder(path)
            yield (
                f"The sandbox refused to write {given}. "
                f"Allow it with --allow-write {shlex.quote(place)}"
            )
        elif exists and not can_read:
            yield (
                f"The sandbox refused to read {given}. "
                f"Allow it with --allow-read {shlex.quote(path)}"
            )


def _existing_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def _relative_paths(error: str) -> Iterator[str]:
    for name in _MISSING_FILE.findall(error):
        if os.path.exists(name):
            path = os.path.abspath(name)
            yield (
                f"The code runs in an empty scratch folder, where there is no {name}. "
                f"Use the full path, and allow it with --allow-read {shlex.quote(path)}"
            )


def _modules(error: str) -> Iterator[str]:
    for name in re.findall(r"\AModuleNotFoundError: No module named '(\w+)'", error):
        if os.path.exists(f"{name}.py") or os.path.exists(f"{name}/__init__.py"):
            yield (
                f"The sandbox imports only installed packages, and {name} is a local file. "
                "Paste in what the code needs, or install it as a package."
            )
        else:
            yield "If that is a package, install it with %pip install."


def _variables(source: Source, error: str, traceback: str) -> Iterator[str]:
    names = []
    if "ToolCallError: " not in error:  # Else they were read outside, where a key should stay.
        named = re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", error)[:50]
        names = [name for name in named if name in os.environ or name.endswith("_API_KEY")]
    if '"<frozen os>"' in traceback:
        names += re.findall(r"^KeyError: '(\w+)'", error, re.MULTILINE)
    for name in names:
        if name not in source.setup.grants.env:
            yield f"The sandbox does not see the variable {name}. Allow it with --env {name}"
