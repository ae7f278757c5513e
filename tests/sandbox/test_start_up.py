"""Start-up fails quickly with its cause, and the self-test decides the level.

Failures are planted the way they reach users: by a sitecustomize.py or a .pth file in a real venv.
"""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from kiln_sandbox import Grants, Limits, Program, Sandbox, SandboxError, selftest
from kiln_sandbox.levels import obstacle

pytestmark = pytest.mark.skipif(
    bool(obstacle("full") or obstacle("basic")), reason="needs every level"
)

CALLER = """
import json, sys, time
from kiln_sandbox import Program, Sandbox
exec(sys.argv[1])
started = time.monotonic()
with Sandbox() as sandbox:
    outcome = sandbox.run(Program(sys.argv[2]), "run", {})
    said = {"result": outcome.output or str(outcome.failure), "seconds": time.monotonic() - started}
    if not outcome.failure:
        said |= {"level": sandbox.confinement().level, "claim": str(sandbox.confinement())}
print(json.dumps(said))
"""
# `on` does something when a function is first called. It is inherited by forks.
PRELUDE = """
import os, sys, time
role = sys.orig_argv[-1].rpartition(".")[2]
def on(function, action):
    def watch(frame, event, arg):
        if event == "call" and frame.f_code.co_qualname == function:
            sys.setprofile(None)
            action()
    sys.setprofile(watch)
def raises():
    raise RuntimeError("planted")
def exits():
    os._exit(7)
def blocks():
    time.sleep(999)
"""
RAISED = "process ended while starting: RuntimeError: planted"


def first_call(folder, level, planted="", before="", code="def run(): return 'ran'", files=None):
    venv.create(environment := folder / "env", symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
    (packages / "planted.py").write_text(f"{PRELUDE}\nif sys.flags.isolated:\n    {planted or 0}")
    for name, text in (files or {"planted.pth": "import planted"}).items():
        (packages / name).write_text(text)
    (temporary := folder / "tmp").mkdir()
    command = [environment / "bin" / "python", "-c", CALLER, before, code]
    variables = {**os.environ, "KILN_SANDBOX": level, "TMPDIR": str(temporary)}
    said = json.loads(subprocess.check_output(command, env=variables, timeout=150))
    assert not list(temporary.iterdir())
    return said


def each_of(cases, tmp_path):
    """Run cases side by side, since many do nothing but wait."""

    def run(numbered):
        (folder := tmp_path / str(numbered[0])).mkdir()
        return first_call(folder, **numbered[1])

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(run, enumerate(cases)))


def test_a_python_that_cannot_start_is_an_error_and_lowers_no_level(tmp_path):
    as_sitecustomize = {
        "planted.pth": "import sys; sys.path.reverse()",
        "sitecustomize.py": "import planted",
    }
    cases = [
        ({"level": "full", "planted": "blocks()"}, "planted.py, line 15"),
        (
            {"level": "portable", "planted": "blocks()", "files": as_sitecustomize},
            "planted.py, line 15",
        ),
        ({"level": "full", "planted": "os.system('exec sleep 99')"}, "planted.py, line 18"),
        ({"level": "full", "planted": "exits()"}, "exit code 7"),
        ({"level": "basic", "planted": "sys.exit('no licence')"}, "SystemExit: no licence"),
    ]
    for said, (_, cause) in zip(each_of([case for case, _ in cases], tmp_path), cases, strict=True):
        assert cause in said["result"]
        assert ".pth files and sitecustomize.py" in said["result"]
        assert said["seconds"] < 30


def test_a_pth_file_that_raises_or_prints_much_does_no_harm(tmp_path):
    said = first_call(tmp_path, "full", "os.write(2, bytes(200_000)); raises()")
    assert (said["result"], said["level"]) == ("ran", "full")


def test_a_failure_at_any_step_of_the_full_level_falls_to_basic_and_says_why(tmp_path):
    steps = {
        "on('drop_privileges', raises)": f"template {RAISED}",
        "on('drop_privileges', blocks)": "template process got stuck while starting, at",
        "on('Supervisor.run', raises)": f"template {RAISED}",
        "on('Supervisor.run', blocks)": "planted.py, line 15",
        "on('_set_home', raises)": f"A sandbox {RAISED}",
        "on('_become_worker', blocks)": "A sandbox process got stuck while starting",
        "on('_settle', lambda: setattr(os, 'fork', lambda: os.close(-1)))": "Bad file descriptor",
        "on('Worker._call', exits)": "The self-test's call failed with Crash",
    }
    cases = [{"level": "full", "planted": f"role == 'confined_main' and {step}"} for step in steps]
    for said, cause in zip(each_of(cases, tmp_path), steps.values(), strict=True):
        assert (said["result"], said["level"]) == ("ran", "basic")
        assert cause in said["claim"]
        assert said["seconds"] < 30


def test_a_failure_at_any_step_of_the_portable_level_is_an_error_with_its_cause(tmp_path):
    steps = {
        "role == 'portable' and on('Sampler.__init__', raises)": f"warden {RAISED}",
        "role == 'portable' and on('Sampler.__init__', blocks)": "warden process got stuck",
        "on('Worker.__init__', raises)": "interpreter ended while starting: RuntimeError: planted",
        "on('Worker.__init__', blocks)": "planted.py, line 15",
    }
    cases = [{"level": "portable", "planted": step} for step in steps]
    for said, cause in zip(each_of(cases, tmp_path), steps.values(), strict=True):
        assert cause in said["result"]
        assert said["seconds"] < 30


def test_a_slow_import_is_not_taken_for_a_stuck_start(tmp_path):
    slow = {"slow.py": "import os, time\ntime.sleep(4)\npid = os.getpid()"}
    code = "import os, slow\ndef run(): return slow.pid == os.getpid()"
    cases = [{"level": level, "code": code, "files": slow} for level in ("full", "basic")]
    assert [said["result"] for said in each_of(cases, tmp_path)] == ["false", "true"]


HOLD_THE_LISTENER = """
import pyseccomp
held = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
held.add_rule(pyseccomp.NOTIFY, "acct")
held.load()
"""


def test_a_kernel_that_refuses_a_seccomp_listener_still_confines(tmp_path):
    code = f"def run():\n    try: open({__file__!r})\n    except PermissionError: return 'refused'"
    without_nono = f"{HOLD_THE_LISTENER}sys.modules['nono_py'] = None"
    cases = [
        {"level": "full", "before": each, "code": code}
        for each in (HOLD_THE_LISTENER, without_nono)
    ]
    basic, portable = each_of(cases, tmp_path)
    assert (basic["result"], basic["level"]) == ("refused", "basic")
    assert basic["claim"].startswith("Confined")
    assert "refused a seccomp listener" in basic["claim"]
    assert portable["claim"].startswith("NOT confined")
    assert "pip install nono-py" in portable["claim"]


def test_confinement_that_silently_does_nothing_is_not_claimed(tmp_path):
    ignore_landlock = (
        "import pyseccomp as s; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.ERRNO(0), 446); f.load()"
    )
    claim = first_call(tmp_path, "full", before=ignore_landlock)["claim"]
    assert claim.startswith("NOT confined")
    assert claim.count("could read a file that it was not granted") == 2


def test_a_thread_that_landlock_would_miss_rules_out_the_basic_level(tmp_path):
    planted = "import _thread; _thread.start_new_thread(blocks, ())"
    claim = first_call(tmp_path, "basic", planted)["claim"]
    assert claim.startswith("NOT confined")
    assert "started a thread" in claim


@pytest.mark.parametrize("probe", selftest.PROBES)
def test_each_probe_notices_what_is_open(probe, monkeypatch):
    from kiln_sandbox.portable import Interpreters

    monkeypatch.setattr(selftest, "probes_under", lambda grants: {probe})
    source = Interpreters(Sandbox().setup(Grants(), Limits()))
    try:
        with pytest.raises(selftest.SelfTestFailed, match=selftest.PROBES[probe]):
            selftest.check(source)
    finally:
        source.retire()


def test_what_a_first_call_was_granted_is_tested_before_a_call_without_it(monkeypatch):
    from kiln_sandbox.linux import syscalls

    compiled = syscalls.compiled_filter
    monkeypatch.setattr(syscalls, "compiled_filter", lambda net, *rest: compiled(True, *rest))
    monkeypatch.delenv("KILN_SANDBOX", raising=False)
    program = Program("def run(): return 'ran'")
    with Sandbox() as sandbox:
        assert sandbox.run(program, "run", {}, grants=Grants(net=True)).output == "ran"
        assert "could open a network connection" in sandbox.run(program, "run", {}).failure.message


def test_without_libseccomp_the_basic_level_does_not_replace_trust(tmp_path):
    code = """
import socket
def run():
    try: socket.socket(type=socket.SOCK_DGRAM)
    except PermissionError: return "refused"
"""
    hide = "import ctypes.util; ctypes.util.find_library = {'c': 'libc.so.6'}.get"
    said = first_call(tmp_path, "full", before=hide, code=code)
    assert (said["result"], said["level"]) == ("refused", "basic")
    assert said["claim"].startswith("Partly confined by Landlock (the system library libseccomp")
    assert "Unix sockets" in said["claim"]


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("KILN_SANDBOX", "off")
    with pytest.raises(SandboxError, match="full, basic, portable"):
        Sandbox()


CROWDED = """
import asyncio, os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from kiln_core import CodeTool, Grants, Runner
kernels_own = [open(os.devnull) for _ in range(80)]
meet = CodeTool(
    name="meet", tool_function_name="meet", tool_description="Wait for the others.",
    parameters_schema={"type": "object", "properties": {"folder": {"type": "string"}}},
    code='''
import os, time
def run(folder):
    os.mkdir(f"{folder}/{os.getpid()}")
    while len(os.listdir(folder)) < 64: time.sleep(0.2)
    print("met")
''',
)
async def main(runner):
    calls = [runner.acall(meet, {"folder": sys.argv[1]}) for _ in range(64)]
    print({result.error or result.stdout for result in await asyncio.gather(*calls)})
with Runner(grants=Grants(write=sys.argv[1])) as runner:
    asyncio.run(main(runner))
"""


def test_64_calls_overlap_within_256_open_files(tmp_path):
    variables = {**os.environ, "KILN_SANDBOX": "basic"}
    said = subprocess.check_output([sys.executable, "-c", CROWDED, tmp_path], env=variables)
    assert said == b"{'met\\n'}\n"


AS_MACOS = """
import sys, psutil, nono_py
from kiln_sandbox import Grants, Limits, installation, levels, launch
setup = launch.Setup(installation.current(), Grants(), Limits(), (), ())
setup.installation.readable
sys.platform = "darwin"
sys.modules["landlockpy"] = sys.modules["pyseccomp"] = None
source = levels._new_source("basic", setup)
rules = source.confinement("/scratch", [], None)
source.retire()
for rule in rules["seatbelt"]:
    nono_py.CapabilitySet().platform_rule(rule)
print(levels.obstacle("basic"), "filter" in rules, levels._leak("basic"))
"""


def test_the_callers_side_on_macos_needs_nothing_of_linux():
    """Seatbelt cannot run here, so this only shows that nono takes our rules as well formed."""
    said = subprocess.check_output([sys.executable, "-c", AS_MACOS], text=True)
    assert said.startswith("None False look up host names")
