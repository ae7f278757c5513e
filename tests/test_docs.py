"""Every tutorial, and every Python block in the manual, runs on a real kernel."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def execute(notebook, folder):
    NotebookClient(notebook, timeout=150, kernel_name="python3").execute(cwd=folder)
    return notebook


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    cells = [nbformat.v4.new_code_cell(block.rstrip()) for block in python_blocks(page)]
    notebook = execute(nbformat.v4.new_notebook(cells=cells), tmp_path)
    assert notebook.cells[-1].execution_count == len(cells)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_a_tutorial_runs_twice_in_a_row(name, tmp_path):
    folder = shutil.copytree(ROOT / "notebooks", tmp_path / "my tutoriàls")
    for _ in range(2):
        for cell in execute(nbformat.read(folder / name, as_version=4), folder).cells:
            has_raised = any(output.output_type == "error" for output in cell.get("outputs", ()))
            assert has_raised == ("raises-exception" in cell.metadata.get("tags", ())), cell.source
