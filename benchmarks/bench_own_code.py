"""What helpers, data and typed parameters add. The helper has 500 lines, and the data file 10 MB,
which the tool does not read. The typed tool defines a pydantic model, and takes a date and a list
of three models. Calls take turns in blocks of 20, and the figures are medians. An edit is timed as
`authoring.draft_tool`, which is a cell less Jupyter's round trip and its card.
"""

import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir
from itertools import count
from pathlib import Path
from time import sleep

from benchmarks.harness import Figure, median_time, timings
from kiln_core import Runner, authoring

HELPER = "".join(
    f'def step_{n}(value):\n    """Do one step."""\n    more = value + {n}\n    return more\n\n'
    for n in range(100)
)
# The import gets it a process for each call, as the other two have.
TRIVIAL = "import os\ndef run(n: int):\n    return n + 7\n"
CARRYING = "import helpers\ndef run(n: int):\n    return helpers.step_7(n)\n"
TYPED = """
from datetime import date
from pydantic import BaseModel

class Seat(BaseModel):
    row: int
    letter: str

def run(day: date, seats: list[Seat]):
    return day.year + seats[0].row
"""
SEATS = {"day": "2027-03-01", "seats": [{"row": n, "letter": "A"} for n in range(3)]}
TOOLS = {
    "a trivial tool": (TRIVIAL, [], {"n": 1}),
    "a helper and a data file": (CARRYING, ["data.bin"], {"n": 1}),
    "pydantic parameters": (TYPED, [], SEATS),
}


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Runner() as runner:
        Path("helpers.py").write_text(HELPER)
        Path("data.bin").write_bytes(os.urandom(10_000_000))
        edits = count()

        def edit(what: str):
            code, files, _ = TOOLS[what]
            return authoring.draft_tool(runner, "t", f"{code}# {next(edits)}\n", files=files)

        tools, seconds = {what: edit(what).artifact for what in TOOLS}, defaultdict(list)
        for what in list(TOOLS) * 10:

            def call(what: str = what) -> None:
                runner.call(tools[what], TOOLS[what][2]).raise_for_failure()

            seconds[what] += timings(call, 20, warm_up=5)
        trivial, *others = (statistics.median(seconds[what]) for what in TOOLS)
        yield Figure("a warm call of a trivial tool", trivial)
        for what, time in zip(list(TOOLS)[1:], others, strict=True):
            yield Figure(f"what it adds to have {what}", time - trivial, target="3 ms")

        def after_a_pause(what: str) -> float:
            sleep(0.02)
            return timings(lambda: runner.call(tools[what], TOOLS[what][2]), 1, warm_up=0)[0]

        paced = {what: statistics.median(map(after_a_pause, [what] * 50)) for what in TOOLS}
        added = paced["pydantic parameters"] - paced["a trivial tool"]
        yield Figure("the same, when calls come 20 ms apart", added, target="3 ms")
        for what in TOOLS:
            time = median_time(lambda what=what: edit(what), 15)
            yield Figure(f"an edit of the code, with {what}", time, target="50 ms")

        def edit_helper() -> None:
            Path("helpers.py").write_text(f"{HELPER}# {next(edits)}\n")
            edit("a helper and a data file")

        yield Figure("an edit of the helper", median_time(edit_helper, 15), target="50 ms")
