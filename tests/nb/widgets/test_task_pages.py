"""A world's page keeps an episode as a solution, and a finding as a test."""

from tests.core.worlds.shop import CODE, judge, shop

CANCELLED = """rows("SELECT 1 FROM orders WHERE id = 1 AND status = 'cancelled'")"""


def test_a_solution_is_kept_and_audited(bench):
    project = bench.session.project
    project.worlds.save(shop())
    tasks = [{"id": id, "task": f"Cancel order 1, {id}."} for id in ("now", "please")]
    project.verifiers.save(judge(CANCELLED, tasks=tasks))
    form = bench.open("shop", "Start an episode")
    form.fill({"Tool": "cancel"}).fill({"order_id": "1", "Task": "cancels#please"})
    form.click("Call", "Keep as solution")
    saved = project.verifiers["cancels"]
    assert [task.get("solution") for task in saved.tasks] == [None, [("cancel", {"order_id": 1})]]
    findings = form.click("Check", "Check the world").part("Findings")
    assert "followed by cancel(order_id=2)" in findings and "1 not proven" in findings
    form.click("Keep as test")
    recorded = (project.worlds["shop"].folder / "test_recorded.py").read_text()
    assert 'task="please"' in recorded and 'verify("cancels") < 1' in recorded
    form.click("cancels#please", "Edit").fill({"Timeout": "30"}).click("Save")
    edited = project.verifiers["cancels"]
    assert (edited.timeout_seconds, edited.tasks) == (30, saved.tasks)


def test_a_list_of_ending_tools_may_have_spaces(bench):
    bench.run(f"%%kiln_world shop --ends cancel, refund\n{CODE}")
    assert list(bench.session.find("shop").ends) == ["cancel", "refund"]
