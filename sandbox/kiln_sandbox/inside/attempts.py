"""Notes what the code reaches for, so that a refusal can be explained however it was wrapped.

The kernel does the refusing. Code that evades this hook only loses the explanation.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kiln_sandbox.inside.channel import Channel

MOST = 32
_SPAWNS = {"os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname"}
# The access that each event needs, and which of its arguments is the path.
_FILES = {
    "open": ("read", 0),
    "os.listdir": ("read", 0),
    "os.scandir": ("read", 0),
    "os.chmod": ("write", 0),
    "os.link": ("write", 1),
    "os.mkdir": ("write", 0),
    "os.remove": ("write", 0),
    "os.rename": ("write", 1),
    "os.rmdir": ("write", 0),
    "os.symlink": ("write", 1),
    "os.truncate": ("write", 0),
    "os.utime": ("write", 0),
    "sqlite3.connect": ("either", 0),
}
_WATCHED = {*_SPAWNS, *_LOOKUPS, *_FILES, "socket.__new__"}


def watch(channel: Channel, readable: tuple[str, ...], attempts: list[tuple[str, str]]) -> Any:
    """An audit hook that adds (access, target) pairs to `attempts`."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in _WATCHED or getattr(channel, "pid", 0) != os.getpid():
            return
        if event in _SPAWNS:
            if refusal := channel.ask("spawn"):
                raise BlockingIOError(11, refusal)
        elif attempt := _describe(event, args, readable):
            attempts.append(attempt)
            del attempts[:-MOST]

    return hook


def _describe(event: str, args: Any, readable: tuple[str, ...]) -> tuple[str, str] | None:
    if event in _LOOKUPS:
        host = args[0]
        return "net", host.decode("latin-1") if isinstance(host, bytes) else str(host)
    if event == "socket.__new__":
        return "socket", str(int(args[1]))
    access, position = _FILES[event]
    if not isinstance(args[position], str | bytes | os.PathLike):
        return None
    path = os.fsdecode(args[position])
    if event == "sqlite3.connect":
        path = path.removeprefix("file:").partition("?")[0]
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
        access = "write"
    is_ordinary = "__pycache__" in path or (access == "read" and path.startswith(readable))
    return None if is_ordinary or not os.path.isabs(path) else (access, path)
