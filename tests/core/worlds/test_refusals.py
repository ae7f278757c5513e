"""What the sandbox refuses a world or a verifier is reported, even if the code caught it."""

from kiln_core.worlds import Episode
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
