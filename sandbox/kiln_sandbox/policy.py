"""What sandboxed code is given, and how much it may use."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields

from kiln_sandbox.outcome import SandboxError

StrPath = str | os.PathLike[str]
MB = 1024 * 1024


def _each(given: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _paths(given: StrPath | Iterable[StrPath]) -> tuple[str, ...]:
    if "" in (paths := _each(given)):
        raise SandboxError("A granted path is empty. Name a file or a folder.")
    return tuple(sorted({os.path.abspath(os.path.expanduser(path)) for path in paths}))


@dataclass(frozen=True, init=False)
class Grants:
    """Access beyond the default. Paths cover all that is below them; writing includes reading."""

    net: bool
    read: tuple[str, ...]
    write: tuple[str, ...]
    env: tuple[str, ...]

    def __init__(
        self,
        net: bool = False,
        read: StrPath | Iterable[StrPath] = (),
        write: StrPath | Iterable[StrPath] = (),
        env: str | Iterable[str] = (),
    ) -> None:
        names = tuple(sorted(set(_each(env))))
        if any("=" in name or not name for name in names):
            raise SandboxError(
                "--env takes the name of a variable, not NAME=VALUE. "
                "Set the value in the environment, so that it stays out of the notebook."
            )
        vars(self).update(net=bool(net), read=_paths(read), write=_paths(write), env=names)

    def __or__(self, other: "Grants") -> "Grants":
        return Grants(
            self.net or other.net,
            self.read + other.read,
            self.write + other.write,
            self.env + other.env,
        )

    def __bool__(self) -> bool:
        return bool(self.net or self.read or self.write or self.env)


@dataclass(frozen=True)
class Limits:
    """Limits on one call, together with every process that it starts."""

    memory_mb: int = 4096
    processes: int = 64
    file_mb: int = 1024
    printed_chars: int = 65_536
    result_mb: int = 64

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = 64 if field.name == "memory_mb" else 1
            if not isinstance(value, int) or value < least:
                raise SandboxError(
                    f"The limit {field.name} must be a whole number from {least} up, not {value!r}."
                )
