"""Reviewing 100,000 rows, and a judge whose replies are all in the cache.

The rows are those of the reports' benchmark, read from an output file, and 1,000 of them have saved
labels. "Open" is everything from that file to the widget's HTML, in a process that has shown a
small review already. A page and a label are timed from the message to the new HTML, without the
browser. The judge is `llm_judge` with a fresh process for each row, and a loopback model fills
the cache first.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from IPython.core.interactiveshell import InteractiveShell

from benchmarks.bench_reports import COLUMNS, SCORES, write_rows
from benchmarks.harness import Figure, median_time
from kiln_core import CodeScorer, Runner
from kiln_core.llm.providers import PROVIDERS
from kiln_core.report import Report, Review
from kiln_core.rows.results import ScoredRows
from kiln_nb import widgets
from tests.core.llm.model_server import JUDGED, ModelServer

ROWS, LABELS, JUDGED_ROWS = 100_000, 1_000, 1_500


def reviewing(folder: Path) -> Iterator[Figure]:
    def report(count: int) -> Report:
        return Report(ScoredRows(SCORES, folder / str(count), count, COLUMNS))

    def act(action: str, arg: str = "", **edits: str) -> None:
        typed = {f"review {name}": value for name, value in edits.items()}
        message = {"view": "bench", "number": 1, "in_notebook": False, "edits": typed}
        form.receive(message | {"page": form.window.page.id, "action": action, "arg": arg})
        assert not form.window.page.notices, form.window.page.notices

    for count in (100, ROWS):
        write_rows(folder / str(count), count)
    Review(report(ROWS)).saved.save("exact", dict.fromkeys(range(0, ROWS, ROWS // LABELS), "pass"))
    InteractiveShell.instance()
    widgets.review(report(100)).close()
    started = time.perf_counter()
    form = widgets.review(report(ROWS))
    yield Figure(f"open a review, {ROWS:,} rows", time.perf_counter() - started, target="under 1 s")
    quick = "under 100 ms"
    yield Figure("turn a page", median_time(lambda: act("review.turn", "1"), 20), target=quick)
    yield Figure("label a row", median_time(lambda: act("review.label", "0"), 20), target=quick)
    yield Figure("filter by score", median_time(lambda: act("", show="1"), 5))
    yield Figure("search every row", median_time(lambda: act("review.select", search="77"), 1, 0))
    form.close()


def judging() -> Iterator[Figure]:
    judge = CodeScorer(name="ok", code=JUDGED, uses=("llm_judge",))
    rows = [{"output": f"Answer number {n}."} for n in range(JUDGED_ROWS)]
    with ModelServer() as model, Runner() as runner:
        model.answer = lambda request: json.dumps({"reason": "It is right.", "ok": "pass"})
        openai = PROVIDERS["openai"]
        with patch.dict(os.environ, {openai.url_variable: model.url, openai.key_variable: "none"}):
            runner.score_rows(judge, rows, cache=True, progress=False)
            for reuse, words in ((False, ""), (True, ", with reuse")):
                report = runner.score_rows(judge, rows, cache=True, reuse=reuse, progress=False)
                assert report.reused == len(model.requests) == len(rows)
                rate, work = len(rows) / report.rows.seconds, f"rows of a fully cached judge{words}"
                yield Figure(work, rate, unit="/s", target="300 /s")


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder, patch.dict(os.environ, KILN_NB_STATE=folder):
        yield from reviewing(Path(folder))
        yield from judging()
