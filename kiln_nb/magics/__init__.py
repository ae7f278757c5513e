"""The magics. Each module here holds one Magics class, and imports kiln_core only when used."""

from importlib import import_module
from importlib.util import find_spec

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics

MODULES = ("project", "tool", "scorer", "edit", "test", "mcp", "world", "workbench")


def register(shell: InteractiveShell) -> None:
    for name in MODULES:
        if not find_spec(f"{__name__}.{name}"):
            continue
        module = import_module(f"{__name__}.{name}")
        for member in vars(module).values():
            is_magics = isinstance(member, type) and issubclass(member, Magics)
            if is_magics and member.__module__ == module.__name__:
                shell.register_magics(member)
