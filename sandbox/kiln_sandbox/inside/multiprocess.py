"""Make `multiprocessing` work with nothing but the call's own folder and socket pairs.

Left alone, it keeps locks in /dev/shm and listens on Unix sockets. Both would be ways to reach
other calls and the user's other programs, so confined code has neither. Each function here adapts
one of its modules as that is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def adaptations(confined: bool) -> dict[str, Callable[[Any], None]]:
    """Return what to do with each module, by its name."""
    everywhere: dict[str, Callable[[Any], None]] = {"multiprocessing.spawn": _send_the_code}
    if not confined or sys.platform != "linux":
        return everywhere
    return everywhere | {
        "_multiprocessing": _keep_semaphores_here,
        "_posixshmem": _keep_memory_here,
        "multiprocessing.heap": _keep_arrays_here,
        "multiprocessing.context": _do_without_a_fork_server,
        "multiprocessing.process": _share_the_listeners,
        "multiprocessing.util": _let_children_adapt,
        "multiprocessing.connection": _listen_on_pairs,
        "joblib.externals.loky.process_executor": _do_without_proc,
        "loky.process_executor": _do_without_proc,
    }


def _path(name: str) -> str:
    """Return the file that stands for a name in /dev/shm."""
    return f"{os.environ.get('HOME', '.')}/.shm-{name.replace('/', '')}"


def _keep_semaphores_here(module: Any) -> None:
    class SemLock(module.SemLock):  # type: ignore[misc]
        """A semaphore that lives in a mapped file of the call's folder."""

        name: str | None = None

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if value < 0:
                raise OSError(22, "A semaphore cannot start below zero")
            lock = cls._mapped(kind, maxvalue, f"sem.{name}", value)
            if unlink:
                os.unlink(_path(f"sem.{name}"))
            else:
                lock.name = name
            return lock

        @classmethod
        def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str) -> Any:
            lock = cls._mapped(kind, maxvalue, f"sem.{name}", None)
            lock.name = name
            return lock

        @classmethod
        def _mapped(cls, kind: int, maxvalue: int, name: str, value: int | None) -> Any:
            import ctypes
            import mmap

            creating = 0 if value is None else os.O_CREAT | os.O_EXCL
            with open(os.open(_path(name), os.O_RDWR | creating, 0o600), "r+b") as file:
                file.truncate(mmap.PAGESIZE)
                memory = mmap.mmap(file.fileno(), mmap.PAGESIZE)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            if value is not None:
                ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), True, value)
            lock = super()._rebuild(address, kind, maxvalue, None)
            lock.memory = memory
            return lock

    module.SemLock = SemLock
    module.sem_unlink = lambda name: os.unlink(_path(f"sem.{name}"))


def _keep_memory_here(module: Any) -> None:
    module.shm_open = lambda name, flags, mode=0o777: os.open(_path(name), flags, mode)
    module.shm_unlink = lambda name: os.unlink(_path(name))


def _keep_arrays_here(heap: Any) -> None:
    heap.Arena._dir_candidates = []


def _do_without_a_fork_server(context: Any) -> None:
    """Spawn in place of a fork server, which needs a Unix socket. The process is just as clean."""
    context._default_context._default_context = context._concrete_contexts["fork"]
    context.ForkServerProcess._Popen = staticmethod(context.SpawnProcess._Popen)


def _share_the_listeners(process: Any) -> None:
    start = process.BaseProcess.start

    def start_sharing(self: Any) -> None:
        from kiln_sandbox.inside import listeners

        listeners.directory()  # Made before the child is, so that both have it.
        start(self)

    process.BaseProcess.start = start_sharing


def _let_children_adapt(util: Any) -> None:
    flags, spawn = util._args_from_interpreter_flags, util.spawnv_passfds

    def spawn_sharing(path: str, args: list[str], passfds: Any) -> Any:
        from kiln_sandbox.inside import listeners

        return spawn(path, args, [*passfds, *(end.fileno() for end in listeners.directory())])

    # These two would keep a child from reading PYTHONPATH, and so from adapting itself.
    util._args_from_interpreter_flags = lambda: [f for f in flags() if f not in ("-I", "-E")]
    util.spawnv_passfds = spawn_sharing


def _listen_on_pairs(connection: Any) -> None:
    listener, client = connection.SocketListener, connection.SocketClient

    def listen(address: Any, family: str, backlog: int = 1) -> Any:
        from kiln_sandbox.inside.listeners import PairListener

        return PairListener(address) if family == "AF_UNIX" else listener(address, family, backlog)

    def connect(address: Any) -> Any:
        from kiln_sandbox.inside import listeners

        return client(address) if isinstance(address, tuple) else listeners.connect(address)

    connection.SocketListener, connection.SocketClient = listen, connect


def _do_without_proc(executor: Any) -> None:
    """Stop joblib's workers from watching their memory. They cannot read /proc, and would die."""
    executor._USE_PSUTIL = False


class _Inheritance:
    """An object whose unpickling sets up a spawned child, before the child's function is loaded."""

    def __reduce__(self) -> tuple[Any, ...]:
        from kiln_sandbox import loading

        listeners = sys.modules.get("kiln_sandbox.inside.listeners")
        shared = [end.fileno() for end in listeners.directory()] if listeners else []
        return _inherit, (loading.MODULES, shared)


def _inherit(modules: dict[str, tuple[str, str, dict[str, Any]]], shared: list[int]) -> None:
    from kiln_sandbox import loading, surface

    surface.install()
    loading.make_importable(modules)
    if shared:
        from kiln_sandbox.inside import listeners

        listeners.adopt(shared)


def _send_the_code(spawn: Any) -> None:
    """Send the author's code to each spawned child, since no file holds it for importing."""
    prepare = spawn.get_preparation_data

    def prepare_with_code(name: str) -> dict[str, Any]:
        data = {**prepare(name), "kiln_sandbox": _Inheritance()}
        data.pop("init_main_from_path", None)  # That is our script, which the child has no use for.
        return data

    spawn.get_preparation_data = prepare_with_code
