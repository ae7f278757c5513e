"""Run a call of typed code in this process, so that a debugger can stop in it."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory
from types import FrameType
from typing import Any, TypeVar

from kiln_core.base.errors import NotTrusted
from kiln_core.calls.caller import Caller
from kiln_core.runner import Runner
from kiln_core.store import Artifact
from kiln_core.testing.plugin.fixture_host import FixtureHost
from kiln_core.testing.plugin.fixtures import CallHere
from kiln_core.testing.plugin.folders import Folder
from kiln_core.testing.run.bundle import artifact_files
from kiln_core.testing.run.kernel_loop import loop_set_aside
from kiln_sandbox import surface
from kiln_sandbox.carried import write_files
from kiln_sandbox.secrets import remember

_A_DAY = 86_400
T = TypeVar("T")


class _RealTools:
    """A bridge that answers `kiln.tools` with the real tools, each in the sandbox as usual."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        surface.check_json(name, kwargs)
        return _awaited(self._caller.call(name, kwargs, bool(args)))

    async def acall(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        return self.call(name, args, kwargs)

    def list_tools(self) -> list[dict[str, Any]]:
        return _awaited(self._caller.list_tools())


def _awaited(reply: T | Future[T]) -> T:
    return reply.result() if isinstance(reply, Future) else reply


def debug_call(
    runner: Runner, artifact: Artifact, arguments: dict[str, Any], stop: Callable[[FrameType], None]
) -> Any:
    """Call a tool or scorer here, unconfined and with no timeout, and return its JSON result.

    `stop` gets the frame at each `breakpoint()`, or if there is none, at the entry point's start.
    """
    if runner.permissions.is_from_disk(artifact):
        raise NotTrusted(
            f"{artifact.key} comes from files, so it runs only in the sandbox. Open it with "
            f"%kiln_edit {artifact.key}, read it and its carried files, and run that cell first."
        )
    for name in runner.grants_for(artifact).env:
        remember(name, os.environ.get(name, ""))
    with ExitStack() as stack:
        path = os.path.realpath(stack.enter_context(TemporaryDirectory(prefix="kiln-debug-")))
        write_files(path, files := artifact_files(artifact))
        host = stack.enter_context(closing(FixtureHost(runner, artifact)))
        folder = stack.enter_context(closing(Folder(path, artifact.kind, host)))
        stack.enter_context(folder.entered())
        stack.enter_context(loop_set_aside())
        caller = stack.enter_context(closing(Caller(runner, artifact, _A_DAY, from_disk=False)))
        stack.callback(surface.use_bridge, surface.use_bridge(_RealTools(caller)))
        sources = {name: data for name, data in files.items() if name.endswith(".py")}
        for name, data in sources.items():  # %debug looks for these after they have been removed.
            file = os.path.join(
                path if name == artifact.code_file else folder.call_files.path, name
            )
            lines = data.decode(errors="replace").splitlines(keepends=True)
            linecache.cache[file] = len(data), None, lines, file

        def at_entry(frame: FrameType, event: str, _: object) -> None:
            place = frame.f_code.co_filename, frame.f_code.co_name
            if event == "call" and place == (folder.code_path, artifact.entry_point):
                sys.setprofile(None)
                stop(frame)

        stack.callback(sys.settrace, sys.gettrace())
        stack.callback(sys.setprofile, sys.getprofile())
        stack.callback(setattr, sys, "breakpointhook", sys.breakpointhook)
        sys.breakpointhook = lambda *_, **__: stop(sys._getframe(1))
        if not any(b"breakpoint(" in source for source in sources.values()):
            sys.setprofile(at_entry)
        return CallHere(folder)(**arguments)
