"""Word the ways in which a call can end badly."""

import re
import signal
from typing import Any

from kiln_sandbox.loading import source_lines
from kiln_sandbox.outcome import Failure, FailureKind
from kiln_sandbox.policy import Limits
from kiln_sandbox.printed import PrintedText
from kiln_sandbox.program import Program
from kiln_sandbox.secrets import mask

Frames = list[tuple[str, int, str]]
"""A stack as the file, line and function of each frame, outermost first."""

# How faulthandler starts what it writes to standard error, and each frame of that.
_DUMP = re.compile(
    rb"Fatal Python error: |Timeout \(\d+:[\d:.]+\)!"
    rb"|(Current thread|Thread) 0x[0-9a-f]+ .*\(most recent call first\):"
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def over_limit(limit: str, limits: Limits) -> str:
    what, setting = {
        "memory": (f"{limits.memory_mb:,} MB of memory", "memory_mb"),
        "processes": (f"{limits.processes:,} processes", "processes"),
        "threads": ("threads", "processes"),
        "file": (f"{limits.file_mb:,} MB for one file", "file_mb"),
        "result": (f"{limits.result_mb:,} MB for a result or a nested call", "result_mb"),
    }[limit]
    flag = f"--{setting.replace('_', '-')}"
    return f"The call went over its limit of {what}. Raise it with {flag} or Limits({setting}=...)."


def limit_failure(limit: str, limits: Limits) -> Failure:
    return Failure("limit", "LimitExceeded", over_limit(limit, limits))


def raised(report: dict[str, Any], hints: tuple[str, ...], limits: Limits) -> Failure:
    """Make a Failure from a process's report. That is untrusted, so every field is coerced."""
    kind: FailureKind = report["kind"] if report["kind"] in ("result", "arguments") else "exception"
    name, message, causes = (str(report.get(key, "")) for key in ("type", "message", "causes"))
    traceback = str(report.get("traceback") or f"{name}: {message}")
    if any(hint.startswith("The sandbox refused") for hint in hints):
        traceback = str(report.get("brief") or traceback)  # A library's frames add nothing.
    if name == "SystemExit":
        kind, message = "crash", f"The code called sys.exit({message}) instead of returning."
        traceback += f"\n{message}"
    elif re.search(r"MemoryError|Cannot allocate memory|can't start new thread", causes):
        kind, hints = "limit", (over_limit("memory", limits),)
    elif "File too large" in causes:
        kind, hints = "limit", (over_limit("file", limits),)
    elif over_limit("processes", limits) in causes:
        kind = "limit"
    line = report.get("line")
    return Failure(
        kind,
        mask(name),
        mask("\n".join(filter(None, [message, *hints]))),
        mask("\n".join([traceback, *hints])),
        line if isinstance(line, int) else None,
    )


def has_alarm_rung(stderr: PrintedText) -> bool:
    """Tell whether a process that times itself has ended because its time was up."""
    start = _DUMP.search(stderr.tail)
    return bool(start and start[0].startswith(b"Timeout"))


def take_stack(stderr: PrintedText) -> Frames:
    """Remove a dying process's stack dump from its printed text, and return the author's frames."""
    if not (start := _DUMP.search(stderr.tail)):
        return []
    dump = stderr.tail[start.start() :]
    stderr.take_back(len(dump))
    # The main thread is written last.
    for thread in reversed(dump.decode(errors="replace").split("\n\n")):
        frames = [(file, int(line), name) for file, line, name in _FRAME.findall(thread)]
        if authored := authored_frames(frames[::-1]):
            return authored
    return []


def authored_frames(frames: Frames) -> Frames:
    """Return the author's frames, which are those with no file behind them and not Python's own."""
    return [
        frame
        for frame in frames
        if not frame[0].startswith(("/", "<frozen ", "<string>")) and frame[0][1:2] != ":"
    ]


def timed_out(program: Program, frames: Frames, timeout: float) -> Failure:
    message = f"The call timed out after {timeout:g} s"
    return _stopped("timeout", "Timeout", message, program, frames)


def interrupted(program: Program, frames: Frames) -> Failure:
    return _stopped("cancelled", "Interrupted", "The call was interrupted", program, frames)


def crashed(program: Program, frames: Frames, exit_code: int | None, how: str = "") -> Failure:
    if not how and exit_code is not None and exit_code < 0:
        how = f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    message = f"The process {how or f'exited with code {exit_code}'} before it returned a result"
    return _stopped("crash", "Crash", message, program, frames)


def _stopped(
    kind: FailureKind, name: str, message: str, program: Program, frames: Frames
) -> Failure:
    lines = source_lines(program.source)
    escaped = program.filename.encode("ascii", "backslashreplace").decode()
    shown = ["Traceback (most recent call last):"] if frames else []
    line = None
    where = "."
    for file, line, function in frames[-50:]:
        is_program = file in (program.filename, escaped) and 0 < line <= len(lines)
        shown.append(
            f'  File "{program.filename if is_program else file}", line {line}, in {function}'
        )
        where = f", at line {line}."
        if is_program:
            shown.append(f"    {lines[line - 1].strip()}")
            where = f", at line {line}: {lines[line - 1].strip()}"
    traceback = "\n".join([*shown, f"{name}: {message}."])
    return Failure(kind, name, mask(message + where), mask(traceback), line)
