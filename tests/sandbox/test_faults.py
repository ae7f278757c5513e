"""Each fault ends in a clear result. The `run` fixture checks that the next call works."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from kiln_sandbox import Cancel, Limits, Program
from kiln_sandbox.cleanup import has_exited
from tests.sandbox.conftest import opened, runs_in


@pytest.fixture(scope="module", params=["full", "portable"])
def level(request):
    """Of the two levels that share interpreters, the portable one has less to hold a call in."""
    return request.param


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.mark.parametrize(
    "line",
    ["while True: pass", "sum(range(10**12))", "time.sleep(99)", "await asyncio.sleep(99)"],
)
def test_a_timeout_names_the_line_and_keeps_what_was_printed(run, line):
    code = f"import asyncio, time\nasync def run():\n    print('so far')\n    {line}"
    outcome = run(code, timeout=1.5)
    assert (outcome.failure.kind, outcome.failure.line) == ("timeout", 4)
    assert line in outcome.failure.message
    assert (outcome.stdout, outcome.stderr) == ("so far\n", "")


@pytest.mark.parametrize(
    ("line", "kind", "said"),
    [
        ("sys.exit(3)", "crash", "sys.exit(3)"),
        ("os._exit(4)", "crash", "exited with code 4"),
        (
            "ctypes.string_at(0)",
            "crash",
            "Segmentation fault) before it returned a result, at line 3",
        ),
        ("input()", "exception", "EOF"),
        ("os.closerange(0, 999)", "crash", "closed the sandbox's own descriptor"),
        ("[junk(fd) for fd in range(3, 1024)]", "crash", "wrote to the sandbox's own descriptor"),
        ("run()", "exception", "recursion"),
        ("bytearray(10**10)", "limit", "--memory-mb"),
        ("hog = [str(n) * 99 for n in range(10**9)]", "limit", "--memory-mb"),
        ("m = mmap.mmap(-1, 10**9); m[::4096] = bytes(244141); time.sleep(30)", "limit", "memory"),
        ("open('big', 'wb', 0).writelines([bytes(10**6)] * 9)", "limit", "--file-mb"),
        ("return 'x' * 3_000_000", "limit", "--result-mb"),
        ("[subprocess.Popen(['sleep', '30']) for _ in range(20)]", "limit", "--processes"),
        ("os.system('for n in $(seq 40); do sleep 30 & done; wait')", "limit", "--processes"),
        ("[os.fork() for _ in range(6)]; time.sleep(30)", "limit", "--processes"),
        ("os.fork() or time.sleep(99); os._exit(5)", "crash", "exited with code 5"),
    ],
)
def test_faults(run, line, kind, said):
    code = f"""
import ctypes, mmap, os, subprocess, sys, time
def run():
    {line}
def junk(fd):
    try: os.write(fd, b"junk")
    except OSError: pass
"""
    limits = Limits(memory_mb=200, processes=8, file_mb=2, result_mb=2)
    failure = run(code, limits=limits).failure
    assert failure.kind == kind, failure.traceback
    assert said in failure.message


def test_a_flood_is_cut_and_the_call_goes_on(run):
    outcome = run(
        "def run():\n    for _ in range(60): print('x' * 10**6)\n    print('the end')\n    return 1"
    )
    assert outcome.value == 1
    assert outcome.stdout.startswith("x" * 30_000) and "x\n[cut: " in outcome.stdout
    assert outcome.stdout.endswith("x" * 30_000 + "\nthe end\n")
    assert len(outcome.stdout) < 66_000


def test_closing_standard_output_harms_nothing(run):
    assert run("import os\ndef run():\n    os.close(1); os.close(2); return 1").value == 1


def test_nothing_outlives_a_call(run):
    outcome = run("""
        import os, subprocess, threading, time
        def run():
            threading.Thread(target=time.sleep, args=(99,)).start()
            detached = subprocess.Popen(["sleep", "99"], start_new_session=True)
            grouped = subprocess.Popen(["sleep", "99"], process_group=0)
            orphan = subprocess.check_output("setsid sleep 99 >&2 & echo $!", shell=True)
            return [detached.pid, grouped.pid, int(orphan), os.getpid()]
    """)
    assert all(map(has_exited, outcome.value))


def test_a_locked_and_deep_scratch_folder_is_removed(run):
    scratch = run("""
        import os
        def run():
            top = os.getcwd()
            os.mkdir("shut"); open("shut/file", "w").close(); os.chmod("shut", 0)
            for _ in range(1200):
                os.mkdir("deeper"); os.chdir("deeper")
            return top
    """).output
    assert not os.path.exists(scratch)
    assert not any(
        name == "deeper" for _, names, _ in os.walk(os.path.dirname(scratch)) for name in names
    )


class Started:
    """Does something as soon as the code says that it is running."""

    def __init__(self, action):
        self.action = action

    def call(self, name, arguments, positional):
        self.arguments = arguments
        threading.Timer(0.05, self.action).start()
        return ""


FOREVER = """
import os
from kiln import tools
def run():
    print('busy')
    tools.started(pid=os.getpid(), scratch=os.getcwd())
    while True: pass
"""


def test_cancelling(run):
    cancel = Cancel()
    assert run(FOREVER, nested=Started(cancel.set), cancel=cancel).failure.kind == "cancelled"
    assert run(FOREVER, cancel=cancel).failure.kind == "cancelled"


def test_an_interrupt_stops_the_call(run):
    started = Started(lambda: os.kill(os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="It had printed:\nbusy"):
            run(FOREVER, nested=started)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert eventually(lambda: has_exited(started.arguments["pid"]))
    assert not os.path.exists(started.arguments["scratch"])


def test_closing_ends_a_running_call(level):
    other = opened(level)
    assert runs_in(other)(FOREVER, nested=Started(other.close)).failure.kind == "cancelled"


@pytest.mark.parametrize("victims", [slice(0, 1), slice(1, 2), slice(None)])
@pytest.mark.parametrize("path", ["full", "portable"])
def test_killed_machinery_is_replaced_and_leaves_nothing(path, victims):
    others = set(psutil.Process().children(recursive=True))
    with opened(path) as sandbox:
        run = runs_in(sandbox)
        scratch = run("import os\ndef run(): return os.getcwd()").output
        ours = set(psutil.Process().children(recursive=True)) - others
        for process in sorted(ours, key=lambda process: process.pid)[victims]:
            if not has_exited(process.pid):
                process.kill()
        assert [run("def run(): return 1").value for _ in range(8)] == [1] * 8
    assert not os.path.exists(os.path.dirname(scratch))
    assert eventually(lambda: all(has_exited(process.pid) for process in ours))


CALLER = """
from kiln_sandbox import Program, Sandbox
class Report:
    def call(self, name, arguments, positional):
        print(arguments["scratch"], flush=True)
        return ""
code = '''
import os, subprocess
from kiln import tools
def run():
    subprocess.Popen(["sleep", "99"], start_new_session=True)
    open("file", "w").close()
    tools.started(scratch=os.getcwd())
    while True: pass
'''
Sandbox().run(Program(code), "run", {}, nested=Report())
"""


def test_a_killed_caller_leaves_no_process_and_no_folder(sandbox, level, tmp_path):
    command = [sys.executable, "-c", CALLER]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "KILN_SANDBOX": level}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as caller:
        assert caller.stdout.readline().startswith(str(tmp_path))
        family = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
    assert len(family) >= 4
    assert eventually(lambda: all(has_exited(process.pid) for process in family))
    assert eventually(lambda: not list(tmp_path.iterdir()))


def test_a_caller_killed_with_its_children_is_cleaned_up_after(tmp_path, monkeypatch):
    opened("full").close()
    command = [sys.executable, "-c", CALLER]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as caller:
        caller.stdout.readline()
        family = psutil.Process(caller.pid).children(recursive=True)
        for child in psutil.Process(caller.pid).children():
            child.kill()
        caller.kill()
    assert eventually(lambda: all(has_exited(process.pid) for process in family))

    from kiln_sandbox.linux import roots

    (abandoned,) = tmp_path.iterdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    in_use, mark = roots.new_root()
    for root in (abandoned, in_use):
        os.utime(root, (0, 0))
    roots._remove_abandoned.__wrapped__(str(tmp_path))
    os.close(mark)
    assert list(map(str, tmp_path.iterdir())) == [in_use]


def test_calls_leak_nothing(sandbox, level):
    program, me = Program("def run(n): return 1 / (n % 50)"), psutil.Process()

    def after(count):
        for n in range(count):
            sandbox.run(program, "run", {"n": n})
        return me.num_fds(), len(me.children(recursive=True))

    count = 200 if level == "full" else 10
    (fds, processes), (later_fds, later_processes) = after(count), after(count * 3)
    assert later_fds <= fds + 4
    assert later_processes <= processes + 4


def test_the_portable_path_imports_nothing_posix_only():
    code = """
import sys, psutil, subprocess
for name in ("fcntl", "resource", "termios", "landlockpy", "pyseccomp", "pwd", "grp"):
    sys.modules[name] = None
from kiln_sandbox import Program, Sandbox
print(Sandbox(confined=False).run(Program("def run(): return 1"), "run", {}).output)
assert not [name for name in sys.modules if name.startswith("kiln_sandbox.linux")]
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def test_many_templates_leave_descriptors_that_select_can_use():
    count = psutil.Process().num_fds
    with opened("full") as sandbox:
        before = count()
        for extra in range(4):  # Other limits need another template.
            runs_in(sandbox)("def run(): pass", limits=Limits(memory_mb=1000 + extra))
        assert count() - before < 4 * 30


def test_a_result_that_is_read_after_its_process_has_gone_is_no_crash(sandbox, monkeypatch):
    # The child keeps the channel open, so only the result tells that the call ended well.
    code = "import os, time\ndef run():\n    os.fork() or time.sleep(60)\n    return 'done'"
    monkeypatch.setattr("kiln_sandbox.process.TICK", 0)
    monkeypatch.setattr("kiln_sandbox.process._LONG_TICK", 0)
    with sandbox.start(Program(code)) as process:
        wait = process.child.wait

        def late(seconds):
            if process.has_spawned:
                eventually(lambda: process.child.await_exit(0))
            return wait(seconds)

        monkeypatch.setattr(process.child, "wait", late)
        assert process.try_call("run", {}, 60, None, None, is_last=True).output == "done"
