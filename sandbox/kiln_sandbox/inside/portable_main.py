"""An interpreter started ahead of its call, where there is no confined template to fork."""

from __future__ import annotations

import _socket
import os
import sys

from kiln_sandbox import wire
from kiln_sandbox.inside import limits
from kiln_sandbox.inside.imports import warm
from kiln_sandbox.inside.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(settings: dict[str, Any]) -> None:
    if sys.platform == "win32":
        connection = _socket.socket(0, 0, 0, settings["channel"])
    else:
        connection = _socket.socket(fileno=settings["channel"])
        os.set_inheritable(settings["channel"], False)
    limits.apply(settings["memory_bytes"], settings["file_bytes"])
    readable: tuple[str, ...] = ("",)
    if rules := settings["confinement"]:
        from kiln_sandbox.inside.basic_confinement import confine

        confine(rules)
        readable = rules["read"]
    worker = Worker(readable, is_forked=False, editable=settings["editable"])
    if rules and "filter" in rules:
        from kiln_sandbox.inside.basic_confinement import ask_for_ignored_calls

        ask_for_ignored_calls(worker.channel, rules["ignores_signals"])
    connection.sendall(wire.frame(wire.IMPORTING, b""))
    for name in settings["imports"]:
        warm(name)
    worker.serve(connection)
