"""Note what the code reaches for, so that a refusal can be explained however it was wrapped.

The operating system does the refusing. Code that evades these hooks only loses the explanation.
"""

from __future__ import annotations

import marshal
import os
import sys

from kiln_sandbox import loading
from kiln_sandbox.inside import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kiln_sandbox.inside.channel import Channel

    Attempt = tuple[str, str, int, bool]
    """The access, its target, the author's line, and whether the author's code names the target."""

MOST = 64
_RECORD = 1024  # A pipe takes this much from a child in one piece.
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


class AccessLog:
    """A record of what a call and its forked children try that may have been refused.

    `readable` is None where nothing is confined. `editable` are the folders of editable packages.
    """

    def __init__(
        self, channel: Channel, readable: tuple[str, ...] | None, editable: tuple[str, ...]
    ) -> None:
        self.found: dict[tuple[str, str], Attempt] = {}
        self._channel = channel
        self._is_confined = readable is not None
        self._readable = tuple(f"{path.rstrip('/')}/" for path in readable or ())
        self._editable = editable
        self.from_children: tuple[int, int] | None = None

    def watch(self) -> None:
        channel, in_progress = self._channel, imports.in_progress
        is_named: dict[tuple[str, ...], bool] = {}

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in _WATCHED and (channel.pid or in_progress):
                self._see(event, args)

        class Environment(type(os.environ)):  # type: ignore[misc]
            def __getitem__(environment, name: str) -> str:
                try:
                    return super().__getitem__(name)  # type: ignore[no-any-return]
                except KeyError:
                    pass
                # FastAPI asks for several at each request, and a world's source is long.
                if (key := (name, *loading.SOURCES.values())) not in is_named:
                    is_named[key] = _is_named(name)
                if name.endswith(("_API_KEY", "_TOKEN")) or is_named[key]:
                    self._note("variable", name)
                raise KeyError(name)

        sys.addaudithook(hook)
        os.environ.__class__ = Environment

    def allow_reading(self, folder: str) -> None:
        self._readable += (f"{folder}/",)

    def take(self) -> list[Attempt]:
        """Return the attempts since the last time."""
        try:
            records = os.read(self.from_children[0], MOST * _RECORD) if self.from_children else b""
            for start in range(0, len(records), _RECORD):
                attempt = marshal.loads(records[start : start + _RECORD])
                self.found.setdefault(attempt[:2], attempt)
        except (OSError, ValueError, TypeError, EOFError):
            pass
        attempts, self.found = list(self.found.values()), {}
        return attempts[-MOST:]

    def _see(self, event: str, args: Any) -> None:
        if not self._channel.pid:
            if event in _FILES and self._is_confined:
                _refuse_other_processes(args[0])
        elif event in _SPAWNS:
            self._spawn()
        elif event in _FILES:
            self._see_file(event, args)
        elif event in _LOOKUPS:
            host = args[0]
            self._note("net", host.decode("latin-1") if isinstance(host, bytes) else str(host))
        # Not a socket that exists already, nor one that a library tries out as it is imported.
        elif sys._getframe(2).f_locals.get("fileno") is None and not imports.in_progress:
            self._note("socket", str(int(args[1])))

    def _spawn(self) -> None:
        if self._channel.pid != os.getpid():
            return
        if self._is_confined and not self.from_children:
            self.from_children = os.pipe()
            for end in self.from_children:
                os.set_blocking(end, False)
        if refusal := self._channel.ask("spawn"):
            self._note("processes", "")
            raise BlockingIOError(11, refusal)

    def _see_file(self, event: str, args: Any) -> None:
        access, position = _FILES[event]
        if not isinstance(args[position], str | bytes | os.PathLike):
            return
        path = os.fsdecode(args[position])
        if event == "sqlite3.connect":
            path = path.removeprefix("file:").partition("?")[0]
        if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
            access = "write"
        if not os.path.isabs(path):
            if access == "read" and _is_named(path) and not os.access(path, os.F_OK):
                self._note("relative", path)
            return
        if not self._is_confined or "__pycache__" in path:
            return
        if access == "read" and ".." not in path:
            is_code = event != "open" or path.endswith(".py")
            if f"{path}/".startswith(self._readable) or (
                is_code and path.startswith(self._editable)
            ):
                return
        if not path.startswith((os.environ.get("HOME", "\0"), "/proc/self/fd/")):
            self._note(access, path)

    def _note(self, access: str, target: str) -> None:
        frame: Any = sys._getframe(1)
        while frame and frame.f_code.co_filename not in loading.SOURCES:
            frame = frame.f_back
        attempt = access, target, frame.f_lineno if frame else 0, _is_named(target)
        if self._channel.pid == os.getpid():
            self.found.pop((access, target), None)
            self.found[access, target] = attempt
            if len(self.found) > MOST:  # The first half stays, since the rest may follow from it.
                del self.found[list(self.found)[MOST // 2]]
        elif self.from_children and len(record := marshal.dumps(attempt)) <= _RECORD:
            try:  # noqa: SIM105 (contextlib is not loaded)
                os.write(self.from_children[1], record.ljust(_RECORD))
            except OSError:
                pass


def _is_named(target: str) -> bool:
    """Tell whether the author's code has this text in quotes."""
    quoted = f'"{target}"', f"'{target}'"
    return any(text in source for source in loading.SOURCES.values() for text in quoted)


def _refuse_other_processes(path: object) -> None:
    """Stop an import from opening other processes' files in /proc.

    The template's rules allow all of /proc, so that each fork can be given its own part.
    """
    if isinstance(path, str | bytes | os.PathLike):
        top, _, rest = os.path.normpath(os.fsdecode(path)).partition("/proc/")
        number = rest.partition("/")[0]
        if not top and number.isdigit() and int(number) != os.getpid():
            raise PermissionError(13, "Permission denied", path)
