"""Say what the sandbox refused, which flag allows it, and whether it is why the call failed."""

import os
import re
import shlex
import socket
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kiln_sandbox.caches import caches
from kiln_sandbox.failures import over_limit
from kiln_sandbox.paths import is_below
from kiln_sandbox.process_source import ProcessSource
from kiln_sandbox.remedies import Action, Remedy
from kiln_sandbox.secrets import mask

MOST = 3
INSTALL_IT = "If that is a package, install it with %pip install."
_DENIED = re.compile(
    r"Permission ?(denied|Error)|AccessDenied|not permitted|(unable|failed) to open|readonly", re.I
)
_OFFLINE = re.compile(r"name resolution|resolve host|lookup address|Network is unreachable", re.I)
_PATH = re.compile(r"""'(/[^'\n]+)'|"(/[^"\n]+)"|(?<![\w/:'"])(/[^\s:'",)]+)""")
_MISSING_FILE = re.compile(r"No such file or directory[^'\n]*'([^'/][^'\n]*)'")
_SUBJECT = re.compile(r"(?:to read|to write|the variable|there is no) (.+?)[.:] ")
_FROM_A_CHILD = re.compile(r"Process|exit|return ?code", re.I)
# Libraries look in these and carry on without. They matter when the code or an error names one.
_OPTIONAL = ("/proc/", "/sys/", "/etc/", "/dev/", "/run/", "/var/run/", "/var/cache/", "/usr/")
_INTERNET = {str(int(socket.AF_INET)), str(int(socket.AF_INET6)), "-1"}
_OWN_DETAILS = re.compile(r"/proc/(self|\d+)/(stat|statm|status|maps|cgroup|mountinfo|cmdline|fd)")


class AccessAttempt(NamedTuple):
    """Something that the code reached for. `line` is the author's, and 0 if that is unknown."""

    access: str
    target: str
    line: int = 0
    is_named: bool = False
    """Whether the author's code has the target in quotes."""


class FailureText(NamedTuple):
    """How a call failed: the text of the error and its causes, and what it had last printed."""

    text: str = ""
    traceback: str = ""
    line: int | None = None
    stderr: str = ""


class Refusal(NamedTuple):
    """What the sandbox refused, and the grant that would allow it, if one would."""

    cause: str
    remedy: Remedy | None = None

    def __str__(self) -> str:
        return mask(f"{self.cause} {self.remedy.advice}" if self.remedy else self.cause)


def _allowed_by(action: Action, target: str = "") -> Remedy:
    flag = f"--env {target}" if action == "env" else f"--allow-{action} {shlex.quote(target)}"
    return Remedy(action, f"Allow it with {'--allow-net.' if action == 'net' else flag}", target)


def explain(
    source: ProcessSource,
    scratch: str,
    attempts: list[AccessAttempt],
    raised: FailureText | None = None,
) -> tuple[tuple[Refusal, ...], tuple[Refusal, ...]]:
    """Return two lists of advice: what bears on the failure, and that with every other refusal."""
    causes: list[Refusal] = []
    if raised:
        # A child process's complaint is only in what it printed.
        error = raised.text + (f"\n{raised.stderr}" if _FROM_A_CHILD.search(raised.text) else "")
        related = [attempt for attempt in attempts if _is_related(attempt, error, raised.line)]
        if causes := list(_caches(source, f"{error}\n{raised.traceback}")):
            attempts = related = []  # A library tries much else when it finds its cache empty.
        else:
            causes += [*_variables(source, error, raised.traceback), *_modules(error)]
            causes += _carried(error)
            related += [AccessAttempt("relative", name) for name in _MISSING_FILE.findall(error)]
            causes += _refused(source, scratch, related, error)
        attempts = [attempt for attempt in attempts if attempt not in related]
    hints = _first(causes)
    return hints, _first([*hints, *_refused(source, scratch, attempts, "")])


def bearing_on(error: str, refusals: Iterable[str]) -> tuple[str, ...]:
    """Return those refusals that explain an error which was caught and described in the sandbox."""

    def bears(refusal: str) -> bool:
        if subject := _SUBJECT.search(refusal):
            return subject[1] in error or bool(_DENIED.search(error))
        return bool(_DENIED.search(error) or _OFFLINE.search(error) or "Connect" in error)

    return tuple(filter(bears, refusals))


def _first(refusals: list[Refusal]) -> tuple[Refusal, ...]:
    return tuple(dict.fromkeys(refusals))[:MOST]


def _is_related(attempt: AccessAttempt, error: str, line: int | None) -> bool:
    if attempt.line == line:
        return True
    if attempt.access in ("net", "socket"):
        is_refused = _DENIED.search(error) and "denied: '" not in error
        return bool(is_refused or _OFFLINE.search(error) or "Connect" in error)
    if attempt.access == "either":  # SQLite names no file, and may fail long after it connects.
        return bool(_DENIED.search(error))
    return bool(attempt.target) and attempt.target in error


def _refused(
    source: ProcessSource, scratch: str, attempts: list[AccessAttempt], error: str
) -> Iterator[Refusal]:
    for access, target, *_ in attempts:
        if access == "variable" and target in os.environ:
            yield _unseen(target)
        elif access == "relative" and "\0" not in target and os.path.exists(target):
            yield Refusal(
                f"The code runs in a scratch folder, where there is no {target}. Carry it with "
                f"--with {shlex.quote(target)}, or use the full path.",
                _allowed_by("read", os.path.abspath(target)),
            )
        elif access == "processes" and not error:
            yield Refusal(over_limit("processes", source.setup.limits))
    if source.readable is not None:
        yield from _network(source, attempts, error)
        yield from _files(source, source.readable, scratch, attempts, error)


def _network(source: ProcessSource, attempts: list[AccessAttempt], error: str) -> Iterator[Refusal]:
    hosts = [attempt.target for attempt in attempts if attempt.access == "net"]
    families = {attempt.target for attempt in attempts if attempt.access == "socket"}
    if str(int(socket.AF_UNIX)) in families and not hosts:
        yield Refusal(
            "The sandbox refused a Unix socket. No flag allows one; use TCP with --allow-net."
        )
    if not source.setup.grants.net and (hosts or families & _INTERNET or _OFFLINE.search(error)):
        host = f" ({hosts[-1][:200]})" if hosts else ""
        yield Refusal(f"The sandbox refused the network{host}.", _allowed_by("net"))


def _files(
    source: ProcessSource,
    readable: tuple[str, ...],
    scratch: str,
    attempts: list[AccessAttempt],
    error: str,
) -> Iterator[Refusal]:
    tried = [each for each in reversed(attempts) if each.access in ("read", "write", "either")]
    for line in filter(_DENIED.search, error.splitlines()):
        named = ["".join(match) for match in _PATH.findall(line)[:5]]
        seen = {each.target for each in tried}
        tried += [AccessAttempt("either", path) for path in named if path not in seen]
    writable = [scratch, os.devnull, *map(os.path.realpath, source.setup.grants.write)]
    editable = source.setup.installation.editable
    for access, given, _, is_named in tried:
        if "\0" in given or given.startswith((scratch, "/proc/self/fd/", "/dev/std")):
            continue
        path = os.path.realpath(given)
        if access == "either" and path in writable and _DENIED.search(error):
            path = given = f"{path}-journal"  # SQLite writes this beside the granted file.
        exists, can_read = os.path.exists(path), is_below(path, readable)
        is_optional = f"{path}/".startswith(_OPTIONAL) and given not in error and not is_named
        if is_below(path, [*writable, source.root]) or is_optional:
            continue
        is_write = access == "write" or (access == "either" and not exists)
        if can_read and _DENIED.search(error):  # What is readable can only have been refused this.
            is_write |= access == "either" or given in error
        if is_below(given, ["/proc"]) and not can_read:
            if given in error or not _OWN_DETAILS.fullmatch(given):
                yield Refusal(
                    f"The sandbox refused {given}: it shows a call only a little of itself."
                )
        elif is_write:
            place = path if exists and not os.path.isdir(path) else _existing_folder(path)
            yield Refusal(f"The sandbox refused to write {given}.", _allowed_by("write", place))
        elif exists and not can_read:
            is_data = is_below(path, map(os.path.realpath, editable.roots))
            why = ": of an editable package, it opens only the code" if is_data else ""
            yield Refusal(f"The sandbox refused to read {given}{why}.", _allowed_by("read", path))


def _existing_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def _caches(source: ProcessSource, error: str) -> Iterator[Refusal]:
    given = dict(source.setup.variables)
    for cache in caches():
        if cache.variable in given or not re.search(cache.signs, error):
            continue
        if os.path.isdir(cache.folder):
            yield Refusal(
                f"The sandbox does not see {cache.contents} in your cache. Download what the code "
                "needs there first.",
                _allowed_by("read", cache.folder),
            )


def _carried(error: str) -> Iterator[Refusal]:
    if "name '__file__' is not defined" in error:
        yield Refusal(
            "Code has a __file__ only if it carries files. Name those it reads with --with PATH."
        )
    for name in re.findall(r"Permission denied: '([^'/][^'\n]*)'", error)[:1]:
        yield Refusal(
            f"If {name} is among the carried files, it is read-only. Write under another name."
        )


def _modules(error: str) -> Iterator[Refusal]:
    for name in re.findall(r"\AModuleNotFoundError: No module named '(\w+)'", error):
        if os.path.exists(f"{name}.py") or os.path.exists(f"{name}/__init__.py"):
            yield Refusal(
                f"{name} is a local module that the code does not carry. Carry it with "
                f"--with {name}{'' if os.path.isdir(name) else '.py'}"
            )
        else:
            yield Refusal(INSTALL_IT)


def _variables(source: ProcessSource, error: str, traceback: str) -> Iterator[Refusal]:
    names = []
    if "ToolCallError: " not in error:  # Else they were read outside, where a key should stay.
        named = re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", error)[:50]
        names = [name for name in named if name in os.environ or name.endswith("_API_KEY")]
    if "environ" in traceback:
        names += re.findall(r"^KeyError: '(\w+)'", error, re.MULTILINE)
    return (_unseen(name) for name in names if name not in source.setup.grants.env)


def _unseen(name: str) -> Refusal:
    return Refusal(f"The sandbox does not see the variable {name}.", _allowed_by("env", name))
