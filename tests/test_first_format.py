"""A project that the first release wrote, recorded tests included, opens whole and still works."""

import shutil
from pathlib import Path

import pytest

from kiln_core import Project, Runner, testing
from kiln_core.check import check


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    saved = Path(__file__).parent / "first_format" / "shop"
    return Project.open(shutil.copytree(saved, tmp_path / "shop"))


def test_it_opens_whole(project):
    checked = check(project)
    assert checked.counts == {"tool": 2, "scorer": 1, "world": 1, "verifier": 1}
    assert {finding.category for finding in checked.findings} == {"untested"}
    assert [version.is_archived for version in project.tools.versions("price")] == [True, False]
    assert project.scorers["exact"].reuse
    assert project.verifiers["emma_lent"].task == "Lend Emma to Ada."


def test_its_tools_and_recorded_tests_run_and_change_no_file(project):
    before = contents(project.folder)
    with Runner(project) as runner:
        assert runner.call("total", {"items": ["tea", "café"]}).value == {"total": 5.5}
        assert testing.run_project(runner).summary == "3 passed"
    assert contents(project.folder) == before


def test_saving_what_it_holds_makes_no_new_version(project):
    saves = [each.save_version(saved.clone()) for each in project.collections for saved in each]
    assert [save.status for save in saves] == ["unchanged"] * 5
