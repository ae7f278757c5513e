"""Run notebooks, or the Python blocks of Markdown pages, each on a new kernel.

This file is copied to each system and run by its Python, so it imports nothing of the checkout.
"""

import re
import sys
import time
import warnings
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError


def python_blocks(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def execute(page: Path, folder: Path, seconds_a_cell: int = 150) -> nbformat.NotebookNode:
    """Raise unless exactly those cells fail that are tagged as failing on purpose."""
    if page.suffix == ".ipynb":
        notebook = nbformat.read(page, as_version=4)
    else:
        cells = [nbformat.v4.new_code_cell(block.rstrip()) for block in python_blocks(page)]
        notebook = nbformat.v4.new_notebook(cells=cells)
    client = NotebookClient(
        notebook,
        timeout=seconds_a_cell,
        startup_timeout=seconds_a_cell,
        kernel_name="python3",
        extra_arguments=["--log-level=ERROR"],
    )
    client.execute(cwd=str(folder))
    for cell in notebook.cells:
        has_raised = any(output.output_type == "error" for output in cell.get("outputs", ()))
        assert has_raised == ("raises-exception" in cell.metadata.get("tags", ())), cell.source
    return notebook


def main(*names: str) -> int:
    failures = 0
    for page in map(Path, names):
        started = time.monotonic()
        try:
            nbformat.write(execute(page, page.parent, 400), page.with_suffix(".ran.ipynb"))
            verdict = "passed"
        except (CellExecutionError, AssertionError, TimeoutError, RuntimeError) as error:
            print(re.sub(r"\x1b\[[0-9;]*m", "", str(error)))
            verdict, failures = "FAILED", failures + 1
        print(f"{page.name} {verdict} in {time.monotonic() - started:.0f} s", flush=True)
    return failures


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Proactor event loop")  # pyzmq's, on every Windows.
    sys.exit(main(*sys.argv[1:]))
