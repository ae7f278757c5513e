"""Ordinary code works unchanged, and what is kept warm stays right."""

import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

ORDINARY = {
    "pandas": (
        """
        import pandas
        from scipy import linalg, stats
        def run():
            pandas.DataFrame({"a": [1, 2, 6]}).to_csv("a.csv")
            column = pandas.read_csv("a.csv").a
            return [column.mean(), stats.norm.cdf(0), linalg.det([[2, 0], [0, 3]])]
        """,
        [3, 0.5, 6],
    ),
    "polars": (
        """
        import polars
        def run():
            return polars.DataFrame({"k": [1, 1, 2]}).group_by("k").len().sort("k")["len"].to_list()
        """,
        [2, 1],
    ),
    "matplotlib": (
        """
        import matplotlib.pyplot as plt
        def run():
            plt.title("Hello"); plt.savefig("a.png")
            return [open("a.png", "rb").read(4)[1:].decode(), plt.get_fignums()]
        """,
        ["PNG", [1]],
    ),
    "standard library": (
        """
        import asyncio, datetime, getpass, mimetypes, os, shutil, sqlite3, subprocess, sys
        import tarfile, tempfile, uuid, zoneinfo
        from concurrent.futures import ThreadPoolExecutor
        async def echo():
            child = await asyncio.create_subprocess_exec("echo", "hi", stdout=subprocess.PIPE)
            return (await child.communicate())[0].decode()
        def run():
            database = sqlite3.connect("a.db")
            database.executescript("pragma journal_mode=wal; create table t as select 7")
            with tempfile.TemporaryDirectory() as folder:
                open(f"{folder}/go", "w").write("#!/bin/sh\\necho went > /dev/stdout")
                subprocess.run(["chmod", "+x", f"{folder}/go"], check=True)
                shutil.copytree(folder, "copy")
            subprocess.run("tar cf a.tar copy && rm -r copy && tar xf a.tar", shell=True, check=True)
            getpass.getuser(), uuid.uuid4()
            return [
                database.execute("select * from t").fetchone()[0],
                subprocess.check_output("copy/go", text=True),
                subprocess.check_output([sys.executable, "-c", "import pydantic; print(1)"], text=True),
                str(datetime.datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")).utcoffset()),
                mimetypes.guess_type("a.png")[0],
                sum(ThreadPoolExecutor(32).map(abs, range(100))),
                asyncio.run(echo()),
            ]
        """,  # noqa: E501
        [7, "went\n", "1\n", "2:00:00", "image/png", 4950, "hi\n"],
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code(level, run, name):
    code, expected = ORDINARY[name]
    if level == "basic":  # There, only Python itself can change a mode.
        code = code.replace(
            """subprocess.run(["chmod", "+x", f"{folder}/go"], check=True)""",
            """os.chmod(f"{folder}/go", 0o755)""",
        )
    for _ in range(2 if level == "full" else 1):
        outcome = run(code)
        assert (outcome.failure, outcome.refusals, outcome.value) == (None, (), expected)


INSTALLING = """
import pathlib, sys, sysconfig
from kiln_sandbox import Program, Sandbox
sandbox = Sandbox()
packages = pathlib.Path(sysconfig.get_path("purelib"))
def show(code, times=1):
    program = Program(code)
    for _ in range(times):
        outcome = sandbox.run(program, "run", {}, timeout=20)
    print(outcome.failure.type if outcome.failure else outcome.output)
def install(name, text, folder=packages):
    (folder / "new").write_text(text)
    (folder / "new").replace(folder / name)

use = "import fresh\\ndef run(): return fresh.version"
show(use)
install("fresh.py", "version = 1")
show(use)
install("fresh.py", "version = 22")
show(use)

(checkout := pathlib.Path(sys.argv[1])).joinpath("mine").mkdir(parents=True)
(checkout / ".env").write_text("KEY=1")
install("__init__.py", "version = 1", checkout / "mine")
install("mine.pth", str(checkout))
show("import mine\\ndef run(): return mine.version")
install("__init__.py", "version = 22", checkout / "mine")
show("import mine\\ndef run(): return mine.version")
show(f"def run(): return open({str(checkout / '.env')!r}).read()")

install("threaded.py", "from concurrent.futures import *\\npool = ThreadPoolExecutor(1)\\npool.submit(int).result()")
show("import threaded\\ndef run(): return threaded.pool.submit(int, '5').result()", 3)
install("fatal.py", "import os; os._exit(1)")
show("import fatal\\ndef run(): pass")
install("configured.py", "import os; mode = os.environ.get('MODE')")
show("import os\\nos.environ['MODE'] = 'set'\\nimport configured\\ndef run(): return configured.mode", 3)
install("cached.py", "import os; folder = os.path.expanduser('~/.cache')")
show("import cached, os\\ndef run(): return os.mkdir(cached.folder) or os.listdir()", 3)
install("stamped.py", "import os; pid = os.getpid()")
show("import os\\ndef run(): return __import__('stamped').pid != os.getpid()", 2)
"""  # noqa: E501


def test_packages_that_change_or_cannot_be_forked(sandbox, level, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_SANDBOX", level)
    venv.create(environment := tmp_path / "env", symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(INSTALLING))
    python = environment / "bin" / Path(sys.executable).name
    command = [python, script, tmp_path / "checkout"]
    assert subprocess.check_output(command, text=True).split() == [
        *("ModuleNotFoundError", "1", "22"),
        *("1", "22", "PermissionError" if sandbox.confined else "KEY=1"),
        *("5", "Crash", "set", '[".cache"]'),
        "true" if level == "full" else "false",  # Whether an import in a call became warm.
    ]
