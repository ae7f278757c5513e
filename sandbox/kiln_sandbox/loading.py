"""Run an author's source as a module, with no file behind it."""

from __future__ import annotations

import sys

from kiln_sandbox import eval_helpers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any

SOURCES: dict[str, str] = {}
"""The text behind each loaded file name, with blank lines in front to match the gutter."""
MODULES: dict[str, tuple[str, str, dict[str, Any]]] = {}
"""The source, file name and given globals of each loaded module, for a spawned child to load."""
CARRIED: list[str] = []
"""The folder of the running program's carried files, if it has any."""


def carry(folder: str) -> None:
    """Let the code import what is in this folder, and find it beside its own `__file__`."""
    CARRIED.append(folder)
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True


def padded(code: str, first_line: int) -> str:
    return "\n" * (first_line - 1) + code


def source_lines(source: str) -> list[str]:
    # Not splitlines(): a form feed or U+2028 ends no line of Python.
    return source.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def offer_sources() -> None:
    """Let tracebacks, warnings and `inspect` show the loaded lines."""
    import linecache

    for filename, source in SOURCES.items():
        lines = [f"{line}\n" for line in source_lines(source)]
        linecache.cache[filename] = (len(source), None, lines, filename)


def run_module(
    compiled: CodeType | None, source: str, filename: str, name: str, names: dict[str, Any]
) -> ModuleType:
    if CARRIED:
        names = {"__file__": f"{CARRIED[0]}/{name}.py", **names}
    SOURCES[filename] = source
    MODULES[name] = source, filename, names
    if f"from {eval_helpers.MODULE} import" in source:
        # Even where kiln-ai is installed: its own take seconds to reach.
        sys.modules.setdefault(eval_helpers.MODULE, eval_helpers)
    if "linecache" in sys.modules:
        offer_sources()
    # Registered, because dataclasses and pydantic look up postponed annotations there.
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(names)
    exec(compiled or compile(source, filename, "exec", dont_inherit=True), vars(module))
    return module


def make_importable(modules: dict[str, tuple[str, str, dict[str, Any]]]) -> None:
    """Let `import` run these modules of another process, which is how pickle finds a function."""
    from importlib.util import spec_from_loader

    class Importer:
        def find_spec(self: Any, name: str, path: object = None, target: object = None) -> Any:
            return spec_from_loader(name, self) if name in modules else None

        def create_module(self, spec: object) -> None:
            """Accept the default, which `exec_module` replaces."""

        def exec_module(self, module: ModuleType) -> None:
            source, filename, names = modules[module.__name__]
            run_module(None, source, filename, module.__name__, names)

    MODULES.update(modules)
    sys.meta_path.insert(0, Importer())


def load(
    code: str, filename: str, module: str, first_line: int = 1, names: dict[str, Any] | None = None
) -> ModuleType:
    """Run `code` as the module `module`, with `names` already among its globals."""
    return run_module(None, padded(code, first_line), filename, module, names or {})
