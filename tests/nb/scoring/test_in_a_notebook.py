import json

SCORER = """%%kiln_scorer exact
import time
def score(output):
    time.sleep(60 if output == "slow" else 0)
    return {"exact": 1.0}
"""


def test_a_slow_run_shows_a_bar_and_an_interrupt_returns_what_is_finished(kernel):
    kernel.run(SCORER)
    texts = []

    def interrupt_at_the_bar(message):
        texts.append(json.dumps(message["content"]))
        if message["msg_type"] == "display_data":
            kernel.manager.interrupt_kernel()

    kernel.run("exact(output='warm')")
    cell = "report = exact.score_rows([{'output': 'a'}] * 5 + [{'output': 'slow'}], workers=1)"
    reply = kernel.client.execute_interactive(cell, output_hook=interrupt_at_the_bar, timeout=50)
    assert reply["content"]["status"] == "ok"
    assert any("/6 [00:00<" in text for text in texts)
    shown = kernel.run("report.rows.interrupted, len(report.rows) <= 5, report.failed").result
    assert shown == "(True, True, 0)"
    assert kernel.run("exact(output='a')").result == "{'exact': 1.0}"
