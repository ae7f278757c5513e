"""What a Ray worker does with a chunk. It keeps its sandbox warm from one chunk to the next."""

import pickle
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from time import monotonic
from typing import Any

import ray
from msgspec.structs import astuple

from kiln_core.batch import Chunk
from kiln_core.batch.scheduler import TICK_SECONDS, Work
from kiln_core.cluster.packing import PackedJob, PackedSecrets
from kiln_sandbox import Cancel, Sandbox

IDLE_SECONDS = 30
Fields = tuple[Any, ...]


class _OpenRun:
    """The current run's work, and sandboxes that stay warm until no run has come for a while.

    Ray sends a worker one task at a time.
    """

    def __init__(self) -> None:
        self._open: tuple[str, Work] | None = None
        self._closing = ExitStack()
        self._sandboxes: dict[bool | None, Sandbox] = {}
        self._idle: threading.Timer | None = None

    def work_for(self, run: str, pickled_job: bytes, secrets: PackedSecrets) -> Work:
        if self._idle:
            self._idle.cancel()
            self._idle.join()
        if self._open is None or self._open[0] != run:
            self._close_run()
            packed_job: PackedJob = pickle.loads(pickled_job)
            if packed_job.confined not in self._sandboxes:
                self._sandboxes[packed_job.confined] = Sandbox(packed_job.confined)
            # In Ray's own folder, a copy that a killed worker leaves goes when Ray's files do.
            folder = ray.get_runtime_context().get_temp_dir()
            unpacked = packed_job.unpacked(self._sandboxes[packed_job.confined], secrets, folder)
            self._open = run, self._closing.enter_context(unpacked)
        return self._open[1]

    def close_when_idle(self) -> None:
        self._idle = threading.Timer(IDLE_SECONDS, self._clear)
        self._idle.daemon = True
        self._idle.start()

    def _close_run(self) -> None:
        self._open = None
        self._closing.close()

    def _clear(self) -> None:
        self._close_run()
        while self._sandboxes:
            self._sandboxes.popitem()[1].close()


_open_run = _OpenRun()


def do_chunk(
    run: str, pickled_job: bytes, secrets: PackedSecrets, lanes: int, interval: float, chunk: Chunk
) -> Iterator[list[Fields]]:
    """Do rows `lanes` at a time, and give the finished ones every `interval` seconds.

    A row is sent as a tuple of its fields, without the input, which the driver has.
    """
    work, cancel = _open_run.work_for(run, pickled_job, secrets), Cancel()
    finished: deque[Fields] = deque()

    def do(part: Chunk) -> None:
        for row in work(part, cancel):
            finished.append((row.row, *astuple(row)[2:]))

    threads = ThreadPoolExecutor(lanes, "kiln-batch")
    try:
        parts = [chunk] if lanes == 1 else [[numbered] for numbered in chunk]
        running, due = {threads.submit(do, part) for part in parts}, monotonic() + interval
        while running:
            # Ray cancels by a KeyboardInterrupt, which does not end a wait that has no time limit.
            done, running = wait(running, TICK_SECONDS)
            if finished and (not running or monotonic() > due):
                yield [finished.popleft() for _ in range(len(finished))]
                due = monotonic() + interval
            for future in done:
                future.result()
    finally:
        cancel.set()
        threads.shutdown(cancel_futures=True)
        _open_run.close_when_idle()
