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


@pytest.mark.parametrize(
    "code",
    [
        "import time\ndef cache(): return time.time()\nAT = cache()",
        "from time import time as field\nAT = field()",
        "import rates\nrates.update()",
    ],
)
def test_an_authors_function_is_no_declaration_whatever_its_name(code):
    assert not only_declares(Program(MODEL + code))


def test_the_lines_that_convert_typed_parameters_are_declarations():
    assert only_declares(Program(f"{MODEL}import builtins\nvars(builtins).update(globals())"))


def test_what_a_top_level_prints_reaches_every_call(sandbox):
    program = Program(f"{MODEL}import this\ndef run(): ...")
    assert all("Zen" in sandbox.run(program, "run", {}).stdout for _ in range(6))
