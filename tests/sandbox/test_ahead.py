import time

import pytest

from kiln_sandbox import Program, Sandbox
from kiln_sandbox.ahead import only_declares

MODEL = "import pydantic\nclass Seat(pydantic.BaseModel):\n    row: int = pydantic.Field(1)\n"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


def test_a_call_that_was_loaded_ahead_starts_clean(sandbox):
    program = Program(f"""{MODEL}import os
SEEN = []
def run():
    SEEN.append(os.listdir())
    os.symlink("a", "b")
    return SEEN
""")
    assert only_declares(program)
    assert [sandbox.run(program, "run", {}).value for _ in range(8)] == [[[]]] * 8


def test_a_top_level_that_reads_the_clock_runs_with_its_call(sandbox):
    program = Program(f"{MODEL}import time\nAT = time.time()\ndef run(): return AT")
    for _ in range(6):
        before = time.time()
        assert sandbox.run(program, "run", {}).value >= before


def test_what_a_top_level_prints_reaches_every_call(sandbox):
    program = Program(f"{MODEL}import this\ndef run(): ...")
    assert all("Zen" in sandbox.run(program, "run", {}).stdout for _ in range(6))
