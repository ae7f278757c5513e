"""What the sandbox refuses a world, a verifier or a scorer is reported, even if it was caught."""

from kiln_core import CodeScorer
from kiln_core.rollouts import rollout
from kiln_core.worlds import Episode, ScriptedModel, WorldTask
from tests.core.worlds.samples import BARE, library, verifier


def test_caught_refusals_are_kept_and_not_blamed(runner, tmp_path):
    for name in ("top", "endpoint", "verifier"):
        (tmp_path / name).touch()
    reach = f"def reach(name):\n    try: open({str(tmp_path)!r} + name)\n    except OSError: pass\n"
    endpoint = "@app.get('/go', operation_id='go')\ndef go(): return reach('/endpoint') or 1 / 0"
    world = library(f"{BARE}{reach}reach('/top')\n{endpoint}")
    code = f"{reach}def verify_task_completion(initial_db_path, final_db_path, final_answer):\n"
    check = verifier().changed(code=f"{code}    return reach('/verifier') or {{'result': 'no'}}")
    for _ in range(2):
        with Episode(runner, world) as episode:
            assert str(episode.try_call("go").failure) == "ZeroDivisionError: division by zero"
            episode.verify(check)
        refused = [refusal.rpartition("/")[2] for refusal in episode.refusals]
        assert refused == ["top", "endpoint", "verifier"]
    report = rollout(
        runner, lambda: ScriptedModel(["No."]), [WorldTask(world=world, verifier=check)]
    )
    assert f"--allow-read {tmp_path / 'verifier'}" in str(report)


def test_a_scorer_that_swallows_a_refusal_does_not_give_zeros_silently(runner):
    code = "import socket\ndef score(output):\n try: socket.socket()\n except OSError: return 0"
    scorer = CodeScorer(name="s", code=code, scores={"s": "pass_fail"})
    assert "Allow it with --allow-net. (3 rows)" in str(
        runner.score_rows(scorer, [{"output": ""}] * 3)
    )
