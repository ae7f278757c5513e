"""The magics. Each imports kiln_core only when it is used, so that loading them is quick."""

from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from kiln_nb.magics import cells, edit, mcp, project, scorer, test, tool, workbench, world


def register(shell: InteractiveShell) -> None:
    cells.watch(shell)
    formatter: Any = shell.display_formatter
    formatter.mimebundle_formatter.for_type_by_name(
        "kiln_core.calls.results", "CallResult", _show_result
    )
    if hasattr(shell, "kernel"):  # A terminal has no widgets, and shows the card alone.
        formatter.ipython_display_formatter.for_type_by_name(
            "kiln_nb.session.bound", "Bound", _show_page
        )
    shell.register_magics(
        project.ProjectMagics,
        tool.ToolMagics,
        scorer.ScorerMagics,
        edit.EditMagics,
        test.TestMagics,
        mcp.McpMagics,
        world.WorldMagics,
        workbench.WorkbenchMagics,
    )


def _show_page(bound: Any) -> None:
    from kiln_nb import widgets

    widgets.show_bound(bound)


def _show_result(result: Any, **_: object) -> dict[str, str]:
    from kiln_nb import display

    return display.result(result).bundle()
