"""multiprocessing works in a call, and opens nothing that another call or program could use."""

import multiprocessing.connection
import multiprocessing.shared_memory

import pytest

from kiln_sandbox import Limits, Program
from tests.sandbox.conftest import opened, runs_in

EVERYTHING = """
import multiprocessing, os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory

def square(n):
    return n * n

def work(queue, lock, count, shared, name):
    with lock:
        count.value += 1
    shared["child"] = True
    (memory := SharedMemory(name)).buf[0] = 7
    queue.put("from the child")

def reply(end):
    end.send("by a passed pipe")

def run(method):
    context = multiprocessing.get_context(method)
    memory = SharedMemory(create=True, size=1)
    with context.Pool(1) as pool, context.Manager() as manager:
        given = context.Queue(), context.RLock(), context.Value("i", 1), manager.dict()
        (child := context.Process(target=work, args=(*given, memory.name))).start()
        found = [given[0].get(timeout=20), given[2].value, memory.buf[0], pool.map(square, [2, 3])]
        child.join()
        ours, theirs = context.Pipe()
        pool.apply(reply, [theirs])
        found += [ours.recv(), pool.apply(dict, [given[3]])]
    with ProcessPoolExecutor(1, context) as executor:
        return [*found, executor.submit(square, 4).result()]
"""


@pytest.fixture(scope="module", params=["full", "basic"])
def level(request):
    return request.param


@pytest.mark.parametrize("method", [None, "forkserver"])
def test_locks_queues_pools_managers_and_shared_memory(run, method):
    outcome = run(EVERYTHING, {"method": method})
    assert (outcome.failure, outcome.refusals, outcome.stderr) == (None, (), "")
    assert outcome.value == [
        *("from the child", 2, 7, [4, 9]),
        *("by a passed pipe", {"child": True}, 16),
    ]


def test_a_python_that_the_code_starts_can_use_them_too(run):
    code = """
        import subprocess, sys
        def run():
            script = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))"
            return subprocess.check_output([sys.executable, "-c", script], text=True)
    """
    assert run(code).output == "[1]\n"


def test_names_mean_nothing_outside_the_call(sandbox, tmp_path):
    program = Program("""
from multiprocessing.connection import Client, Listener
from multiprocessing.shared_memory import SharedMemory
kept = []
def run(line): kept.append(eval(line))
""")
    memory = multiprocessing.shared_memory.SharedMemory(create=True, size=1)
    with (
        multiprocessing.connection.Listener(str(tmp_path / "s")) as listener,
        sandbox.start(program) as first,
        sandbox.start(program) as second,
    ):
        made = "SharedMemory('both', True, 1), Listener('both')"
        assert not first.call("run", {"line": made}).failure
        failures = {
            f"SharedMemory({memory.name!r})": "FileNotFoundError",
            "SharedMemory('both')": "FileNotFoundError",
            f"open('/dev/shm/{memory.name}')": "PermissionError",
            f"Client({listener.address!r})": "ConnectionRefusedError",
            "Client('both')": "ConnectionRefusedError",
        }
        found = {line: second.call("run", {"line": line}).failure.type for line in failures}
        memory.unlink()
        assert found == failures
        assert not second.call("run", {"line": made}).failure


def test_a_pool_past_the_limit_is_reported_even_if_caught():
    code = """
        import multiprocessing
        def run():
            try: multiprocessing.Pool(4)
            except OSError: return 0
    """
    with opened("full") as sandbox:
        assert "--processes" in runs_in(sandbox)(code, limits=Limits(processes=2)).refusals[0]
