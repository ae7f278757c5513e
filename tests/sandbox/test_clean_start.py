"""A call gives what a new interpreter would give, whatever has been called before it."""

import json
import random
import subprocess

import pytest

from kiln_sandbox import Program
from tests.sandbox.conftest import opened
from tests.sandbox.environments import Environment

LIBRARIES = {
    "shop/__init__.py": "price = 1",
    "shop/tax.py": "import xml.dom.minidom; rate = 25",
    "shop/sale.py": "import shop; shop.price = 0",
    "shop/till.py": "def total():\n    from shop import tax\n    return tax.rate",
    "patcher.py": "import os, shop, string; string.digits = 'x'; os.environ['PATCHED'] = '1'",
    "numbers.txt": "1000\n1001\n1002\n" * 9,
    "reader.py": "file = open(__file__.replace('reader.py', 'numbers.txt'), 'rb', 0)",
    "seeded.py": "import random; generator = random.Random(7)",
    "seeder.py": "import random; random.seed(42)",
    "homely.py": "import os; os.mkdir(folder := os.path.expanduser('~/.homely'))",
    "piped.py": "import os; ends = os.pipe(); os.set_blocking(ends[0], False)",
    "mapped.py": "import mmap; memory = mmap.mmap(-1, 1)",
}
# An import, and what to ask after it. Each answer would show state that another call had left.
STEPS = [
    ("import xml", "hasattr(xml, 'etree'), hasattr(xml, 'dom')"),
    ("import xml.etree.ElementTree", "xml.etree.ElementTree.fromstring('<a/>').tag"),
    ("import email", "hasattr(email, 'parser')"),
    ("import email.parser", "email.parser.__name__"),
    ("import csv", "csv.QUOTE_ALL"),
    ("import string", "string.digits, os.environ.get('PATCHED')"),
    ("import shop", "shop.price, hasattr(shop, 'tax')"),
    ("from shop import tax", "tax.rate"),
    ("from shop import sale", "sale.shop.price"),
    ("import shop.till", "shop.till.total()"),
    ("import patcher", "patcher.string.digits"),
    ("import reader", "reader.file.readline().decode()"),
    ("import seeded", "seeded.generator.randint(0, 10**6)"),
    ("import seeder", "seeder.random.randint(1, 1000)"),
    ("import homely", "open(homely.folder + '/new', 'x').name[-3:]"),
    ("import piped", "os.write(piped.ends[1], b'ab'), os.read(piped.ends[0], 1).decode()"),
    ("import mapped", "mapped.memory[0], mapped.memory.write(b'x')"),
]
SEEN = "[n for n in ('csv', 'xml.dom', 'email.parser', 'shop', 'shop.tax') if n in sys.modules]"
BY_A_NEW_INTERPRETER = """
import sys
exec(sys.argv[1])
print(__import__("json").dumps(run(sys.argv[2] == "True")))
"""


def artifact(chance):
    """Return code that takes a few steps, and one more if its argument says so."""
    (optional, asked), *steps = chance.sample(STEPS, chance.randint(2, 3))
    imports = "".join(f"{line}\n" for line, _ in steps)
    answers = "".join(f"    answers += [{question}]\n" for _, question in steps)
    return (
        f"import os, sys\n{imports}def run(more):\n    answers = [{SEEN}]\n{answers}"
        f"    if more:\n        exec({optional!r}, globals())\n        answers += [{asked}]\n"
        f"    return answers + [{SEEN}]\n"
    )


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    opened("full").close()
    environment = Environment(tmp_path_factory.mktemp("clean") / "env")
    for name, text in LIBRARIES.items():
        environment.install(name, text)
    return environment


@pytest.mark.parametrize("seed", [1, 2])
def test_any_sequence_of_calls_gives_what_new_interpreters_give(environment, tmp_path, seed):
    chance = random.Random(seed)
    codes = [artifact(chance) for _ in range(9)]
    calls = [(chance.randrange(len(codes)), chance.random() < 0.5) for _ in range(90)]
    expected = {}
    for number, more in set(calls):
        (home := tmp_path / f"{number}{more}").mkdir()
        command = [environment.python, "-I", "-c", BY_A_NEW_INTERPRETER, codes[number], str(more)]
        output = subprocess.check_output(command, cwd=home, env={"HOME": str(home)})
        expected[number, more] = json.loads(output)
    found = environment.run(f"""
        programs = list(map(Program, {codes!r}))
        found = [call(programs[number], more=more) for number, more in {calls!r}]
    """)
    for (number, more), answer in zip(calls, found, strict=True):
        assert answer == expected[number, more], f"run({more}) of\n{codes[number]}"


def test_libraries_keep_their_seeds_and_their_place_in_a_file(environment):
    environment.install(
        "chancy.py",
        """
        import random, numpy
        seeded = [numpy.random.default_rng(7).random, numpy.random.RandomState(7).rand]
        unseeded = [numpy.random.default_rng().random, numpy.random.RandomState().rand]
        unseeded += [random.Random().random, random.random, numpy.random.rand]
        """,
    )
    found = environment.run("""
        program = Program(
            "import chancy, reader, seeded\\n"
            "def run(): return [int(reader.file.readline()), seeded.generator.randint(0, 10**6),"
            " *(draw() for draw in chancy.seeded + chancy.unseeded)]"
        )
        found = [call(program) for _ in range(5)]
    """)
    assert found[0][:2] == [1000, 339563]
    assert [len(set(column)) for column in zip(*found, strict=True)] == [1] * 4 + [5] * 5


@pytest.mark.parametrize(
    "line", ["from shop import sale", "__import__('shop.sale')", "import patcher"]
)
def test_a_patch_that_one_call_imports_is_not_in_the_next(environment, line):
    code = f"import shop, string\ndef run(more):\n    if more: {line}\n"
    code += "    return shop.price, string.digits"
    found = environment.run(f"""
        program = Program({code!r})
        found = [call(program, more=more) for more in (False, True, False, True, False)]
    """)
    assert found[::2] == [[1, "0123456789"]] * 3
    assert found[1] == found[3] != found[0]


def test_a_call_that_imports_nothing_has_nothing_warmed_for_it(sandbox):
    assert not sandbox.run(program := Program("def run(): pass"), "run", {}).failure
    assert program.learned == ()


def test_a_submodule_that_another_tool_imported_is_not_there(run):
    careless = "import xml\ndef run(): return xml.etree.ElementTree.__name__"
    assert run(careless).failure.type == "AttributeError"
    for _ in range(4):
        assert not run(careless.replace("xml\n", "xml.etree.ElementTree\n", 1)).failure
    assert run(careless).failure.type == "AttributeError"


@pytest.mark.parametrize(
    ("top_level", "draw", "value", "is_forked"),
    [
        ("random.seed(42)", "random.randint(1, 1000)", 655, True),
        ("generator = random.Random(42)", "generator.randint(1, 1000)", 655, True),
        ("numpy.random.seed(42)", "numpy.random.randint(1000)", 102, True),
        ("generator = numpy.random.default_rng(42)", "generator.integers(1000)", 89, True),
        ("generator = numpy.random.RandomState(42)", "generator.randint(1000)", 102, True),
        ("pass", "random.random()", None, True),
        ("random.seed(1); random.seed()", "random.random()", None, True),
        ("generator = random.Random()", "generator.random()", None, True),
        ("generator = numpy.random.default_rng()", "generator.random()", None, True),
        ("generator = numpy.random.default_rng()", "generator.spawn(1)[0].random()", None, True),
        ("drawn = random.random()", "drawn", None, False),
        ("drawn = numpy.random.rand()", "drawn", None, False),
        ("drawn = numpy.random.default_rng().random()", "drawn", None, False),
        ("drawn = random.Random().random()", "drawn", None, False),
        ("drawn = uuid.uuid4().hex", "drawn", None, False),
    ],
)
def test_a_preloaded_top_level_keeps_seeds_and_only_seeds(full, top_level, draw, value, is_forked):
    program = Program(
        f"import os, random, uuid, numpy.random\n{top_level}\nloader = os.getpid()\n"
        f"def run(): return [{draw}, loader]"
    )
    answers = []
    for _ in range(3):
        with full.start(program, preload=True) as process:
            answers.append(process.call("run").value)
    draws, loaders = map(set, zip(*answers, strict=True))
    assert draws == {value} if value else len(draws) == 3
    assert len(loaders) == (1 if is_forked else 3)


@pytest.fixture(scope="module")
def full():
    with opened("full") as sandbox:
        yield sandbox


def test_the_time_zone_is_the_callers(run, monkeypatch):
    code = "import time\ndef run(): return time.strftime('%d %b %H:%M', time.localtime(1800032400))"
    for zone, expected in (("Asia/Tokyo", "16 Jan 02:00"), ("UTC", "15 Jan 17:00")):
        monkeypatch.setenv("TZ", zone)
        assert run(code).output == expected
