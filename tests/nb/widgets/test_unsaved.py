"""Unsaved text outlives its form and its kernel, outside the project and without secrets."""

import stat

from kiln_sandbox import secrets
from tests.nb.widgets.bench import tool
from tests.nb.widgets.test_following import TEST
from tests.nb.widgets.test_tool_pages import DOUBLE, files_in

CODE = "def run(text):\n    return 'mine'\n"


def new_tool(bench):
    form = bench.open("New tool", "Add a parameter")
    form.fill({"Name": "Shout", "Description": "Shout it.", "Parameter 1 name": "text"})
    return form.fill({"Call add": True}).click("2. Code and test").fill({"Code": CODE})


def test_every_tab_comes_back_after_a_restart(bench, project):
    before = files_in(project)
    new_tool(bench).click("Tests").fill({"Test code": "def test_x(:"})
    bench.restart()
    assert files_in(project) == before
    assert "Not saved yet: the tool shout" in bench.open("New tool").banners
    form = bench.open("Continue")
    assert (form.value("Test code"), form.value("Code")) == ("def test_x(:", CODE)
    form.click("Revert", "1. Define")
    assert form.value("Parameter 1 name") == "text" and form.value("Call add")
    form.click("Save")
    assert project.tools["shout"].code == CODE
    assert "Not saved" not in bench.open().text


def test_text_that_a_dead_kernel_missed_joins_what_it_had_kept(bench):
    about = new_tool(bench).page["data-about"]
    bench.restart()
    listing = bench.open()
    listing.window.keep_stranded(about, {"test code test_tool.py": "# Late."})
    form = listing.click("Continue", "Tests")
    assert (form.value("Code"), form.value("Test code")) == (CODE, "# Late.")


def test_scores_come_back(bench):
    form = bench.open("New scorer", "Add a score", "Remove score 1")
    form.fill({"Score 1 name": "tone", "Score 1 type": "Five"})
    bench.restart()
    form = bench.open("Continue").fill({"Name": "judge"}).click("Run")
    assert '{"tone": 1.0}' in form.part("Result")


def test_an_edit_is_offered_on_its_page_and_still_knows_what_it_began_with(bench, project):
    first = project.tools.save(tool())
    bench.open("add", "Edit").fill({"Code": tool(n=1).code})
    bench.restart()
    first.code_path.write_text(tool(n=2).code)
    form = bench.open("add", "Continue")
    assert form.value("Code") == tool(n=1).code and "+ return a + 2" in form.banners


def test_text_outlives_the_artifact_that_it_was_for(bench, project):
    bench.run(DOUBLE)
    bench.open("double", "Tests").fill({"Test code": TEST})
    bench.restart()
    project.tools.delete("double")
    assert bench.open("Continue").value("Test code") == TEST


def test_a_drafts_text_is_offered_once_the_draft_has_gone_with_its_kernel(bench):
    new_tool(bench).click("Keep as draft")
    assert "Not saved" not in bench.open().text
    bench.restart()
    assert bench.open("Continue").value("Code") == CODE


def test_what_is_typed_while_a_save_runs_stays_in_the_form(bench, project):
    form = new_tool(bench).fill({"Code": f"import time\ntime.sleep(0.3)\n{CODE}"})
    form.click("Save", wait=False).fill({"Code": f"{CODE}# Later.\n"})
    assert "Later" not in project.tools["shout"].code
    form.click("Save")
    assert "Later" in project.tools["shout"].code


def test_a_form_says_when_another_has_taken_its_text(bench):
    first = new_tool(bench)
    bench.open("Continue")
    assert "in another form" in first.look().banners
    assert "in another form" not in first.fill({"Code": f"{CODE}#"}).banners


def test_secrets_are_not_kept_and_the_folder_is_private(bench, project, state_folder):
    secrets.remember("SHOP_KEY", secret := "made-up-key-for-unsaved-text")
    form = new_tool(bench).fill({"Code": f"{CODE}key = {secret!r}\n", "text": "an-argument"})
    form.fill({"Code": f"{CODE}key = '***SHOP_KEY***' \n"})  # As the browser was shown it.
    assert secret in bench.open("Continue").value("Code")
    bench.open("MCP servers").fill({"Variables or headers": "A=unknown-secret"})
    kept = "".join(file.read_text() for file in (state_folder / "unsaved").iterdir())
    assert not any(word in kept for word in (secret, "an-argument", "unknown-secret"))
    assert stat.S_IMODE((state_folder / "unsaved").stat().st_mode) == 0o700
    bench.restart()
    assert "held a secret" in bench.open("Continue").notices


def test_with_no_state_folder_the_form_says_so_and_the_kernel_keeps_the_text(bench, monkeypatch):
    monkeypatch.setenv("KILN_NB_STATE", str(bench.folder / "project.kiln" / "state"))
    assert "will not outlive this kernel" in new_tool(bench).notices
    assert bench.open("Continue").value("Code") == CODE


def test_text_that_was_just_saved_is_not_offered(bench):
    form, drawn = new_tool(bench), []
    form.window.on_draw = lambda: drawn.append(form.window.page.html())
    form.click("Save")
    assert "Saved shout" in drawn[-1] and "Not saved yet" not in drawn[-1]
