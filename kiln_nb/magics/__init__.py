"""The magics. Each module here holds one Magics class, and imports kiln_core only when used."""

from importlib import import_module
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.core.magic import Magics

from kiln_nb.magics.base import RAW_CELL

MODULES = ("project", "tool", "scorer", "edit", "test", "mcp", "world", "workbench")


def register(shell: InteractiveShell) -> None:
    def keep_raw_cell(info: ExecutionInfo) -> None:
        shell.meta[RAW_CELL] = info.raw_cell

    if RAW_CELL not in shell.meta:
        shell.meta[RAW_CELL] = ""
        shell.events.register("pre_run_cell", keep_raw_cell)
    formatter: Any = shell.display_formatter
    formatter.mimebundle_formatter.for_type_by_name("kiln_core.results", "CallResult", _show_result)
    for name in MODULES:
        module = import_module(f"{__name__}.{name}")
        for member in vars(module).values():
            is_magics = isinstance(member, type) and issubclass(member, Magics)
            if is_magics and member.__module__ == module.__name__:
                shell.register_magics(member)


def _show_result(result: Any, **_: object) -> dict[str, str]:
    from kiln_nb import display

    return display.result(result).bundle()
