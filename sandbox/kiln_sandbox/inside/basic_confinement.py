"""Confine this interpreter for good, through nono-py: Seatbelt on macOS, Landlock on Linux."""

from __future__ import annotations

import os
import sys
import time
from importlib.machinery import ExtensionFileLoader, PathFinder

from kiln_sandbox.inside.result_text import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from kiln_sandbox.inside.channel import Channel


def confine(rules: dict[str, Any]) -> None:
    nono = _native_module()
    allowed = nono.CapabilitySet()

    def allow(paths: Iterable[str], mode: object) -> None:
        for path in filter(os.path.exists, paths):
            (allowed.allow_path if os.path.isdir(path) else allowed.allow_file)(path, mode)

    allow(rules["read"], nono.AccessMode.READ)
    allow(rules["write"], nono.AccessMode.READ_WRITE)
    if not rules["net"]:
        allowed.block_network()
    if sys.platform == "darwin":
        for rule in rules["seatbelt"]:
            allowed.platform_rule(rule)
        nono.apply(allowed)
        return
    from kiln_sandbox.inside.privileges import drop_privileges, load_filter
    from kiln_sandbox.inside.template import OWN_FILES

    if len(os.listdir("/proc/self/task")) > 1:
        sys.exit("A .pth file or sitecustomize.py started a thread, which Landlock would not bind.")
    drop_privileges()
    own_files = list(filter(os.path.exists, map(os.fsdecode, OWN_FILES)))
    for path in own_files:  # Each stays open, or Linux might make it anew without its rule.
        os.open(path, os.O_PATH)
    allow([*own_files, *rules["list"]], nono.AccessMode.READ)
    nono.apply_seccomp(allowed)  # Plain `apply` leaves UDP open.
    if rules["list"]:
        _narrow_reading_to([*own_files, *rules["read"], *rules["write"]])
    if "filter" in rules:
        load_filter(rules["seccomp"], rules["filter"], with_listener=False)


def _narrow_reading_to(paths: list[str]) -> None:
    """Take back the reading of any other file. nono has no way to allow only listing a folder."""
    from landlockpy import AccessFS, AccessNet, Ruleset

    on_folders = AccessFS.READ_FILE | AccessFS.REFER  # Any ruleset refuses moves unless told.
    with Ruleset(handled_fs=on_folders, handled_net=AccessNet.NONE) as ruleset:
        for path in filter(os.path.exists, paths):
            ruleset.allow_path(path, on_folders if os.path.isdir(path) else AccessFS.READ_FILE)
        ruleset.restrict()


def ask_for_ignored_calls(channel: Channel, ignores_signals: bool) -> None:
    """Have the caller do Python's chmod, utime and kill, whose system calls the filter ignores."""
    events = {"os.chmod", "os.utime", *(("os.kill", "os.killpg") if ignores_signals else ())}

    def ask(request: dict[str, object], *subject: object) -> None:
        if error := channel.ask("act", detail=dumps(request)):
            raise OSError(error, os.strerror(error), *subject)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in events or channel.pid != os.getpid():
            return
        if "kill" in event:
            ask({"pid": args[0] if event == "os.kill" else -args[0], "signal": int(args[1])})
            return
        path, folder = args[0], None if args[-1] == -1 else args[-1]
        request: dict[str, object]
        if event == "os.chmod":
            request, flags = {"mode": int(args[1])}, os.O_PATH
        else:
            times = args[2] or [int(each * 1e9) for each in args[1] or (time.time(),) * 2]
            # The event does not say whether to follow a link, and shutil asks not to.
            request, flags = {"ns": list(times)}, os.O_PATH | os.O_NOFOLLOW
        fd = os.dup(path) if isinstance(path, int) else os.open(path, flags, dir_fd=folder)
        try:
            ask(request | {"fd": fd}, path)
        finally:
            os.close(fd)

    sys.addaudithook(hook)


def _native_module() -> Any:
    """Load nono-py's extension alone. The package imports pydantic, which would triple a call."""
    package = PathFinder.find_spec("nono_py")
    spec = package and PathFinder.find_spec("nono_py._nono_py", package.submodule_search_locations)
    if not spec or not isinstance(spec.loader, ExtensionFileLoader):
        raise ImportError("nono-py is not installed, or is of a version that we do not know.")
    module = spec.loader.create_module(spec)
    spec.loader.exec_module(module)
    return module
