"""Recover a cell magic's body as it was typed, and let comments stand above the magic."""

import re

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

_RAW_CELL = "kiln_raw_cell"
# What IPython makes of a cell magic that is not at the top.
_MISPLACED = re.compile(r"\s*get_ipython\(\)\.run_line_magic\('%(kiln_\w+)'")


def watch(shell: InteractiveShell) -> None:
    def keep_raw_cell(info: ExecutionInfo) -> None:
        shell.meta[_RAW_CELL] = info.raw_cell

    if _RAW_CELL not in shell.meta:
        shell.meta[_RAW_CELL] = ""
        shell.events.register("pre_run_cell", keep_raw_cell)
        shell.input_transformers_cleanup.append(_from_the_magic_on)
        shell.input_transformers_post.append(_refuse_code_above)


def typed(shell: InteractiveShell, cell: str) -> tuple[str, int]:
    """Return a cell's body as it was typed, and the gutter's number for its first line.

    IPython has already stripped from `cell` what looks like a prompt, and spaces on empty lines.
    That would change the text of strings in a file that we go on to save.
    """
    raw = shell.meta.get(_RAW_CELL, "")
    lines = raw.splitlines(keepends=True)
    start = _magic_line(lines)
    if start is None or not shell.transform_cell(raw).endswith(f", {cell!r})\n"):
        return cell, 2  # Another cell has called the magic.
    body = "".join(lines[start + 1 :])
    return body if body.endswith("\n") else body + "\n", start + 2


def _magic_line(lines: list[str]) -> int | None:
    """Return the index of our cell magic's line, if only comments and blank lines are above it."""
    for index, line in enumerate(lines):
        if line.strip() and not line.lstrip().startswith("#"):
            return index if line.startswith("%%kiln_") else None
    return None


def _from_the_magic_on(lines: list[str]) -> list[str]:
    return lines[_magic_line(lines) :]


def _refuse_code_above(lines: list[str]) -> list[str]:
    """Refuse code above a cell magic. IPython would run it, and then fail to find a line magic."""
    for found in filter(None, map(_MISPLACED.match, lines)):
        raise UsageError(
            f"%%{found[1]} must start its cell: only comments may be above it. Move the other "
            "lines below it, or to a cell of their own."
        )
    return lines
