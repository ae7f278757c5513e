"""Writers that die or race, for test_atomic.py. Each is a real process, forked from this one."""

import errno
import json
import os
import resource
import shutil
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

from kiln_core.store import Project, SaveError
from tests.core.store.samples import MAKERS, tool

ACTIONS = {
    "create": lambda collection, make: collection.save(make("new")),
    "update": lambda collection, make: collection.save(make("it", n=2)),
    "restore": lambda collection, make: collection.save(make("it"), replace=True),
    "delete": lambda collection, make: collection.delete("it"),
}
WRITES = ("os.mkdir", "os.rename", "os.chmod", "os.remove", "os.rmdir")


def fork(work):
    if pid := os.fork():
        return pid
    try:
        os._exit(work() or 0)
    except SaveError:
        os._exit(2)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def stop_at(step, how):
    """Die, or find the disk full, at the numbered change to the file system."""
    steps = count()

    def about_to_write(event="write"):
        now = next(steps)
        if how == "kill" and now == step:
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "full" and now >= step and event not in ("os.remove", "os.rmdir"):
            raise OSError(errno.ENOSPC, "No space left on device")

    def audit(event, arguments):
        if event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            about_to_write(event)

    sys.addaudithook(audit)
    os.fsync = lambda descriptor: about_to_write()


def interrupt_each_step(folder, kind, action, how):
    """Leave a copy of the project for each step, and one for a run that was not stopped."""
    MAKERS[kind]()
    for step in count():
        copy = shutil.copytree(folder, f"{folder}-{step:03}")

        def work(step=step, copy=copy):
            collection = Project.open(copy).collection(kind)
            stop_at(step, how)
            ACTIONS[action](collection, MAKERS[kind])

        if (status := wait(fork(work))) == 0:
            return
        assert status == (-signal.SIGKILL if how == "kill" else 2), status


def hit_size_limit(folder):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    try:
        Project.open(folder).tools.save(tool(code=tool().code + "#" * 5000))
    except SaveError as error:
        print(error)


def race(folder, kind):
    """Three writers make the project and save versions of one name, while a reader looks on."""
    make = MAKERS[kind]
    make()

    def write(writer):
        collection = Project.open(folder, create=True).collection(kind)
        for n in range(8):
            collection.save(make("it", n=writer * 100 + n))

    def read():
        collection = Project.open(folder, create=True).collection(kind)
        while "it" not in collection:
            pass
        while not Path(f"{folder}-done").exists():
            assert collection["it"].key == "it"
            assert len(list(collection)) == 1

    reader = fork(read)
    writers = [fork(lambda writer=writer: write(writer)) for writer in range(3)]
    statuses = [wait(pid) for pid in writers]
    Path(f"{folder}-done").touch()
    if any(statuses):
        os.kill(reader, signal.SIGKILL)
    print(json.dumps([*statuses, wait(reader)]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
