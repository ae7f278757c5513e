"""The world check replays solutions, and near misses made from them."""

import pytest

from kiln_core import Grants, Runner, testing
from kiln_core.worlds import Episode, check_world
from tests.core.worlds.shop import CANCEL, CODE, NOW, SAME, judge, shop

CANCELLED = """rows("SELECT 1 FROM orders WHERE id = 1 AND status = 'cancelled'")"""
REFUNDED = 'rows("SELECT 1 FROM refunds WHERE order_id = 1")'
QUESTION = {"task": "Whose order was sent?", "solution": [("orders", {})], "answer": "Cy's."}
FAULTY = [
    judge(CANCELLED, "half"),
    judge(f"{CANCELLED} and {REFUNDED}", "any_amount"),
    judge(CANCELLED.replace("cancelled", "canceled"), "typo"),
    judge(SAME, "no_such_order", solution=[("cancel", {"order_id": 9})]),
    judge("rows(\"SELECT 1 FROM orders WHERE updated_at = '2026-02-18 12:00:00'\")", "punctual"),
    judge("'Cy' in final_answer", "keyword", **QUESTION),
    judge(SAME, "deaf", **QUESTION),
    judge(f"{CANCELLED} or 'sorry' in final_answer", "soft"),
]


@pytest.fixture(scope="module")
def faults(warm_runner):
    check = check_world(warm_runner, shop(), FAULTY)
    assert not check.proven
    return lambda name, kind: [f for f in check.findings if (f.subject, f.kind) == (name, kind)]


def test_strict_verifiers_come_out_clean(warm_runner):
    tasks = [
        {"id": "cancel", "task": "Cancel order 1.", "solution": CANCEL, "answer": "Done."},
        {"id": "twice", "task": "Cancel it.", "solution": [CANCEL[0], CANCEL[0]]},
        {"id": "set_up", "task": "Cancel 4.", "solution": [("cancel", {"order_id": 4})]}
        | {"setup": "INSERT INTO orders VALUES (4, 'Di', 'open', datetime())"},
        {"id": "nothing", "task": "Cancel order 3.", "solution": [], "answer": "I can't."},
    ]
    exact = judge(
        """final_answer == "Cy's." and not rows("SELECT 1 FROM refunds") and not rows(
        "SELECT 1 FROM orders WHERE status = 'cancelled'")""",
        "exact",
        **QUESTION,
    )
    unknown = judge(CANCELLED, "unknown", solution=None)
    check = check_world(warm_runner, shop(now=None), [judge(SAME, tasks=tasks), exact, unknown])
    assert check.findings == []
    assert (len(check.proven), check.not_proven) == (5, ["unknown"])
    assert check.near_misses > 20


def test_a_missing_call_and_a_wrong_argument_are_found_with_their_rows(faults):
    (less,) = faults("half", "accepts_less")
    assert less.proof.calls == CANCEL[:1]
    assert less.proof.rows["refunds"]["counts"] == {"removed": 1}
    (wrong,) = faults("any_amount", "accepts_wrong")
    assert "amount=11 in place of 5, in call 2" in wrong.message
    assert not faults("any_amount", "accepts_less")


def test_damage_is_found(faults):
    (damage,) = faults("any_amount", "accepts_damage")
    assert damage.proof.calls == [*CANCEL, ("cancel", {"order_id": 2})]
    assert damage.proof.rows["orders"]["changed"][0]["before"]["customer"] == "Bo"


def test_an_unsolved_task_names_its_cause(faults):
    (typo,) = faults("typo", "unsolved")
    assert "said no at line 5: return 0" in typo.message
    assert "'canceled'" in typo.detail and "is_done = False" in typo.detail
    assert "cancel(order_id=9) fails" in faults("no_such_order", "unsolved")[0].message
    assert "67 s later" in faults("punctual", "unsolved")[0].message


def test_lazy_answers_are_found(faults):
    assert "Ada, Bo, Cy" in faults("keyword", "accepts_lazy_answer")[0].proof.answer
    for name in ("deaf", "soft"):
        assert "sorry" in faults(name, "accepts_lazy_answer")[0].proof.answer
    assert not faults("deaf", "passes_untouched")


def test_a_finding_becomes_a_test_that_fails_until_it_is_mended(project, warm_runner, faults):
    test = testing.from_finding(faults("any_amount", "accepts_wrong")[0])
    test += "\ndef test_sound(kiln_check):\n    assert kiln_check() == []\n"
    world = project.worlds.save(shop())
    runner = Runner(project, trust=True, sandbox=warm_runner.sandbox)
    project.verifiers.save(FAULTY[1])
    assert testing.run_inline(runner, world, test).summary == "2 failed"
    project.verifiers.save(judge(SAME, "any_amount"))
    assert testing.run_inline(runner, world, test).summary == "2 passed"


def test_state_kept_in_memory_does_not_hide_a_fault(warm_runner):
    code = CODE.replace("app = FastAPI()", "app, seen = FastAPI(), []").replace(
        "def cancel(order_id: int):",
        "def cancel(order_id: int):\n    if order_id in seen: raise HTTPException(409)\n"
        "    seen.append(order_id)",
    )
    check = check_world(warm_runner, shop(code), FAULTY[:1])
    assert {"accepts_less", "accepts_damage"} <= {finding.kind for finding in check.findings}


def test_a_failing_write_and_a_stale_clock_are_found(warm_runner):
    code = CODE.replace("FROM orders", "FROM orders WHERE updated_at > date('now', '-30 days')")
    code = code.replace("SET status", "SET state")
    write, clock = check_world(warm_runner, shop(code, now="2026-12-01")).findings
    assert (write.kind, write.subject, clock.kind) == ("write_fails", "cancel", "stale_clock")
    assert "no such column: state" in write.message
    assert "Line 17 of shop" in clock.message and "--now 2026-02-12T10:00:00" in clock.message
    assert len(check_world(warm_runner, shop(code, now=NOW)).findings) == 1


def test_no_call_is_made_up_where_it_would_have_real_effects(warm_runner, tmp_path):
    with Runner(grants=Grants(write=[tmp_path]), trust=True) as runner:
        check = check_world(runner, shop(), FAULTY[:1])
    assert (check.findings, check.writes, check.proven) == ([], 0, [])
    assert "its grants make them real" in check.summary


def test_a_solution_whose_made_up_id_is_out_of_date_is_not_proven(warm_runner):
    quiet = CODE.replace("cursor.rowcount == 0", "False")
    with Episode(warm_runner, shop(quiet)) as episode:
        episode.call("approve", episode.call("refund", order_id=1, amount=5))
        verifier = judge(SAME, solution=episode)
    assert check_world(warm_runner, shop(quiet), [verifier]).proven == ["cancels"]
    edited = shop(quiet.replace("str(uuid.uuid4())", "uuid.uuid4().hex"))
    check = check_world(warm_runner, edited, [verifier])
    assert not check.proven and "no longer changes refunds" in check.findings[0].message


def test_words_that_only_the_solution_knows_are_found(warm_runner):
    code = CODE.replace("amount: int,", "amount: str,")
    calls = [("refund", {"order_id": 1, "amount": "the full price"})]
    ignoring = SAME.replace("db_path)\n", "db_path, ignore=['refunds.amount'])\n")
    verifiers = [
        judge(SAME, "strict", task="Refund order 1.", solution=calls),
        judge(SAME, "told", task="Refund order 1 with the words: the full price.", solution=calls),
        judge(ignoring, "ignoring", task="Refund order 1.", solution=calls),
    ]
    (finding,) = check_world(warm_runner, shop(code), verifiers).findings
    assert (finding.subject, finding.kind) == ("strict", "demands_wording")
    assert "ignore=['refunds.amount']" in finding.message
    assert finding.html.count("Refund order 1.") == 1


def test_a_time_that_same_changes_cannot_read_is_found(warm_runner):
    code = CODE.replace("datetime('now', ?)", "printf('%x', strftime('%s', 'now', ?))")
    calls = [("refund", {"order_id": 1, "amount": 5, "days": 3})]
    (finding,) = check_world(warm_runner, shop(code), [judge(SAME, solution=calls)]).findings
    assert finding.kind == "accepts_wrong" and "days=7 in place of 3" in finding.message
