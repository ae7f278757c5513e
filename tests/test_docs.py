"""Every tutorial, and every Python block in the manual, runs on a real kernel."""

import re
import shutil
from pathlib import Path

import pytest

from systems.pages.execute import execute, python_blocks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    assert execute(page, tmp_path).cells[-1].execution_count == len(python_blocks(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_a_tutorial_runs_twice_in_a_row(name, tmp_path):
    folder = shutil.copytree(ROOT / "notebooks", tmp_path / "my tutoriàls")
    for _ in range(2):
        execute(folder / name, folder)
