"""Confine this interpreter for good, through nono-py: Seatbelt on macOS, Landlock on Linux."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def confine(rules: dict[str, Any]) -> None:
    nono = _native_module()
    allowed = nono.CapabilitySet()
    for paths, mode in (("read", nono.AccessMode.READ), ("write", nono.AccessMode.READ_WRITE)):
        for path in filter(os.path.exists, rules[paths]):
            (allowed.allow_path if os.path.isdir(path) else allowed.allow_file)(path, mode)
    if not rules["net"]:
        allowed.block_network()
    if sys.platform == "darwin":
        for rule in rules["seatbelt"]:
            allowed.platform_rule(rule)
        nono.apply(allowed)
        return
    from kiln_sandbox.inside.privileges import drop_privileges, load_filter

    if len(os.listdir("/proc/self/task")) > 1:
        sys.exit("A .pth file or sitecustomize.py started a thread, which Landlock would not bind.")
    drop_privileges()
    nono.apply_seccomp(allowed)  # Plain `apply` leaves UDP open.
    if "filter" in rules:
        load_filter(rules["seccomp"], rules["filter"], with_listener=False)


def _native_module() -> Any:
    """Load nono-py's extension alone. The package imports pydantic, which would triple a call."""
    package = PathFinder.find_spec("nono_py")
    spec = package and PathFinder.find_spec("nono_py._nono_py", package.submodule_search_locations)
    if not spec or not isinstance(spec.loader, ExtensionFileLoader):
        raise ImportError("nono-py is not installed, or is of a version that we do not know.")
    module = spec.loader.create_module(spec)
    spec.loader.exec_module(module)
    return module
