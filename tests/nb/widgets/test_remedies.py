"""A refusal comes with a button, and what a call prints appears while it runs."""

import os
import time

import pytest

from kiln_sandbox import levels
from tests.core.worlds.shop import CODE, judge, shop
from tests.nb.widgets.test_following import CALLER
from tests.nb.widgets.test_tool_pages import DOUBLE

SPLIT_SECRET = """\
%%kiln_tool slow --env SHOP_TOKEN --allow-read {gate.parent}
import os, time
def run():
    print("token", os.environ["SHOP_TOKEN"][:5], end="")
    time.sleep(0.3)
    print(os.environ["SHOP_TOKEN"][5:], "is in")
    while not os.path.exists("{gate}"):
        time.sleep(0.02)
    print("x" * 500_000, "the end")
"""
SECRET = "zq-made-up-token-for-streams"


@pytest.mark.skipif(bool(levels.obstacle("full")), reason="nothing is refused here")
def test_a_button_grants_a_path_to_the_nested_tool_that_needs_it(bench, tmp_path):
    (note := tmp_path / "note.txt").write_text("let in")
    bench.run(DOUBLE.replace("n * 2", f"open({str(note)!r}).read()"))
    bench.run(CALLER)
    page = bench.open("caller", "Run")
    assert "refused to read" in page.part("Result") and "--allow" not in page.text
    assert "Out of date" in page.click(f"Let double read {note}").part("Result")
    assert "let in" in page.click("Run").part("Result")
    assert "Access: no network" in page.text


def test_a_button_lets_a_tool_call_another(bench, project):
    bench.run(DOUBLE)
    bench.run(CALLER.replace(" --uses double", ""))
    page = bench.open("caller", "Run")
    assert "--uses" not in page.text
    assert "→ 8" in page.click("Let caller call double…", "Run").part("Result")
    page.click("Save")
    assert project.tools["caller"].tool_allowlist == [project.tools["double"].tool_id]


def test_a_scorer_that_returns_other_scores_is_not_told_of_a_flag(bench):
    form = bench.open("New scorer").fill(
        {"Name": "s", "Code": "def score(output): return {'a': 1}"}
    )
    assert "failed" in form.click("Run").part("Result") and "--scores" not in form.text


def test_a_form_shows_printed_text_as_it_comes_and_then_its_end(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    bench.run(SPLIT_SECRET.format(gate=tmp_path / "gate"))
    page = bench.open("slow").click("Run", wait=False)
    while "is in" not in page.look(wait=False).text.partition("Printed so far")[2]:
        assert SECRET[:5] not in page.text and page.window.page.job
        time.sleep(0.05)
    assert "token ***SHOP_TOKEN*** is in" in page.part("Printed so far")
    (tmp_path / "gate").touch()
    assert "is in" in page.look().part("Result") and "the end" in page.part("Result")


def test_a_cell_prints_as_the_call_runs_each_line_once(kernel, tmp_path):
    kernel.run(f"%env SHOP_TOKEN={SECRET}")
    kernel.run(SPLIT_SECRET.format(gate=tmp_path / "gate"))
    kernel.run(
        CALLER.replace(" --save", "").replace("double(n=4)", "slow()").replace("double", "slow")
    )
    printed = []

    def open_the_gate(message):
        printed.append(message["content"].get("text", ""))
        if "is in" in "".join(printed):
            os.close(os.open(tmp_path / "gate", os.O_CREAT))

    kernel.client.execute_interactive("caller();", output_hook=open_the_gate, timeout=50)
    whole = "".join(printed)
    assert whole.startswith("[slow] token ***SHOP_TOKEN*** is in\n[slow] xxx")
    assert whole.endswith("x the end\n") and whole.count("is in") == 1 and len(whole) < 66_000


def reading(path):
    """A shop whose `orders` prints a line, and then waits for a file and reads it."""
    body = f"""print("looking")
    while not os.path.exists({str(path)!r}):
        time.sleep(0.02)
    return open({str(path)!r}).read()"""
    return shop("import os, time\n" + CODE.replace('return run("SELECT * FROM orders")', body))


@pytest.mark.skipif(bool(levels.obstacle("full")), reason="nothing is refused here")
def test_a_worlds_call_prints_as_it_runs_and_its_refusals_have_buttons(bench, project, tmp_path):
    note = tmp_path / "it's a note.txt"
    project.worlds.save(reading(note))
    project.verifiers.save(judge(f"open({str(note)!r}).read()"))
    page = bench.open("shop", "Start an episode").click("Call", wait=False)
    while "looking" not in page.look(wait=False).text.partition("Printed so far")[2]:
        assert page.window.page.job
        time.sleep(0.02)
    note.write_text("let in")
    assert "refused to read" in page.look().part("Calls") and "--allow" not in page.text
    assert "Out of date" in page.click(f"Let shop read {note}").text
    assert "let in" in page.click("Start again", "Call").part("Calls")
    assert "verifier failed" in page.click("Verify").part("Verdict") and "--allow" not in page.text
    assert "complete" in page.click(f"Let cancels read {note}", "Verify").part("Verdict")


@pytest.mark.skipif(bool(levels.obstacle("full")), reason="nothing is refused here")
@pytest.mark.parametrize("call", ["tool.run(n=1)", "kiln_run(n=1).output"])
def test_a_button_grants_what_a_test_was_refused(bench, tmp_path, call):
    (note := tmp_path / "note.txt").write_text("in")
    bench.run(DOUBLE.replace("n * 2", f"open({str(note)!r}).read()"))
    test = f"import tool\ndef test_it(kiln_run):\n    assert {call} == 'in'\n"
    page = bench.open("double", "Tests").fill({"Test code": test}).click("Run tests")
    assert "1 failed" in page.part("Last run")
    assert "1 passed" in page.click(f"Let double read {note}", "Run tests").part("Last run")
