"""Every tutorial, and every Python block in the manual, runs on a real kernel."""

import re
from pathlib import Path

import pytest

from systems.pages.execute import execute, python_blocks

ROOT = Path(__file__).parent.parent
README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))


def test_the_readme_finds_the_failure_that_it_then_fixes(tmp_path):
    cells = execute(README, tmp_path).cells
    shown = [
        output.data["text/plain"] for cell in cells for output in cell.outputs if "data" in output
    ]
    assert any("There are 3." in text and "strawberry" in text for text in shown)
    assert any("0.500" in text and "Alabama" in text for text in shown)
    assert shown[-1] == "'4'"


@pytest.mark.parametrize("page", list(filter(python_blocks, MANUAL)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    assert execute(page, tmp_path).cells[-1].execution_count == len(python_blocks(page))


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.+)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_a_tutorial_runs_and_runs_again_on_the_project_that_it_left(name, tmp_path):
    (folder := tmp_path / "my tutoriàls").mkdir()
    execute(ROOT / "notebooks" / name, folder)
    if any(folder.glob("*/project.kiln")):
        execute(ROOT / "notebooks" / name, folder)
