"""Of Python's environment, of editable packages and of /proc, confined code reads only a part."""

import os

import pytest

from tests.sandbox.conftest import opened, runs_in
from tests.sandbox.environments import Environment

READ = "def run(path): return open(path).read()"


@pytest.fixture(params=["full", "basic"])
def level(request):
    opened(request.param).close()
    return request.param


def test_of_an_environment_only_libraries_and_programs(tmp_path, level):
    environment = Environment(tmp_path / "env")
    private = [
        *("bin/activate", "bin/activate.fish", "bin/postactivate", "bin/.env", "bin/keys.sh"),
        *("share/jupyter/kernels/python3/kernel.json", "etc/conda/activate.d/keys.sh"),
        *("conda-meta/state", "pip.conf", "ssl/private/my.key"),
    ]
    for name in [*private, "bin/greet"]:
        (path := environment.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#!/bin/sh\necho hello")
        path.chmod(0o755 if name.endswith(("activate", "greet")) else 0o644)
    script = f"""
        found = [call({READ!r}, path=os.path.abspath(name)) for name in {private!r}]
        found.append(call("import subprocess\\ndef run(): return subprocess.getoutput('greet')"))
    """
    *refused, greeting = environment.run(script, level)
    assert [answer.partition(":")[0] for answer in refused] == ["PermissionError"] * len(private)
    assert greeting == "hello"


@pytest.mark.parametrize(
    ("layout", "modules"), [("src", 0), ("src", 300), ("flat", 0), ("mapped", 0)]
)
def test_of_an_editable_package_only_its_code_as_it_is_now(tmp_path, level, layout, modules):
    environment = Environment(tmp_path / "env")
    (package := tmp_path / ("src" if layout == "src" else "checkout") / "mine").mkdir(parents=True)
    (package / "config").mkdir()
    (package / "many").mkdir()
    (package / "__init__.py").write_text("version = 1")
    for number in range(modules):
        (package / "many" / f"m{number}.py").touch()
    private = [package.parent / ".env", package / ".env", package / "config" / "secrets.yaml"]
    for path in private:
        path.write_text("KEY=1")
    if layout == "mapped":
        environment.install("mine.pth", "import __editable___mine_finder")
        environment.install("__editable___mine_finder.py", FINDER.format(str(package)))
    else:
        environment.install("mine.pth", str(package.parent))
    environment.install("user.py", "from mine import version")
    script = f"""
        package, data = pathlib.Path({str(package)!r}), {str(private[2])!r}
        found["refused"] = [call({READ!r}, path=path) for path in {list(map(str, private))!r}]
        found["granted"] = call({READ!r}, Grants(read=data), path=data)
        direct = Program("import mine\\ndef run(): return mine.version")
        indirect = Program("import user\\ndef run(): return user.version")
        found["versions"] = [call(direct), call(indirect)]
        with sandbox.start(direct) as kept, sandbox.start(direct, preload=True):
            kept.call("run")
            found["outdated"] = [kept.is_outdated()]
            save(package / "added" / "new.py", "version = 22")
            save(package / "__init__.py", "from mine.added.new import version")
            save(package / "many" / "token.txt", "KEY=2")
            found["outdated"].append(kept.is_outdated())
        found["versions"] += [call(direct), call(indirect)]
        (package / "added" / "new.py").write_text("version = 333")
        with sandbox.start(direct, preload=True) as process:
            found["versions"].append(process.call("run").value)
        found["refused"].append(call({READ!r}, path=str(package / "many" / "token.txt")))
    """
    found = environment.run(script, level)
    assert [answer.partition(":")[0] for answer in found["refused"]] == ["PermissionError"] * 4
    advice = f"it opens only the code. Allow it with --allow-read {private[2]}"
    assert (advice in found["refused"][2], found["granted"]) == (True, "KEY=1")
    assert (found["versions"], found["outdated"]) == ([1, 1, 22, 22, 333], [False, True])


# The part of what setuptools writes that does the work.
FINDER = """
import sys, importlib.util
MAPPING: dict[str, str] = {{'mine': {!r}}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


def test_a_reused_process_is_replaced_after_an_edit(tmp_path):
    environment = Environment(tmp_path / "env")
    (source := tmp_path / "src").mkdir()
    (source / "front.py").write_text("from back import version")
    (source / "back.py").write_text("version = 1")
    environment.install("mine.pth", str(source))
    found = environment.run(f"""
        from kiln_core import CodeTool, Runner
        code = "import front\\nseen = []\\ndef run(): return seen.append(front.version) or seen"
        tool = CodeTool(name="t", tool_function_name="t", tool_description="T.", code=code,
                        parameters_schema={{"type": "object", "properties": {{}}}})
        with Runner() as runner:
            found = [runner.call(tool, reuse=True).value for _ in range(2)]
            pathlib.Path({str(source / "back.py")!r}).write_text("version = 2")
            found += [runner.call(tool, reuse=True).value for _ in range(2)]
    """)
    assert found == [[1], [1, 1], [2], [2, 2]]


def test_a_call_reads_its_own_details_and_no_others(level):
    with opened(level) as sandbox:
        run = runs_in(sandbox)
        code = "import os, psutil\ndef run(): return psutil.Process().memory_info().rss > 0"
        count = 40 if level == "full" else 2
        assert [run(code).value for _ in range(count)] == [True] * count
        for name in ("status", "maps", "cgroup", "mountinfo"):
            outcome = run(f"def run(): return open('/proc/self/{name}').read()")
            assert (outcome.failure, outcome.refusals) == (None, ())
        for path in (f"/proc/{os.getpid()}/cmdline", "/proc/self/net/unix"):
            assert run(f"def run(): open({path!r})").failure.type == "PermissionError"
        of_the_template = "import os\ndef run(): open(f'/proc/{os.getppid()}/status')"
        assert run(of_the_template).failure.type == "PermissionError"


def test_a_library_that_is_kept_warm_reads_no_other_process(tmp_path):
    environment = Environment(tmp_path / "env")
    environment.install("nosy.py", f"text = open('/proc/{os.getpid()}/cmdline').read()")
    found = environment.run("found = call('import nosy\\ndef run(): return nosy.text')")
    assert found.startswith("PermissionError")
