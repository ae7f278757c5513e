"""What a Ray worker does with a chunk. It keeps its runner warm from one chunk to the next."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import ray

from kiln_core.batch import Chunk
from kiln_core.batch.run import TICK_SECONDS, Work
from kiln_core.cluster.luggage import Keys
from kiln_core.scoring.results import ScoredRow
from kiln_sandbox import Cancel

IDLE_SECONDS = 30


class _Desk:
    """One run's work, put away when another run comes or none does. Ray sends a task at a time."""

    def __init__(self) -> None:
        self._open: tuple[str, Work] | None = None
        self._closing = ExitStack()
        self._idle: threading.Timer | None = None

    def take(self, run: str, luggage: bytes, keys: Keys) -> Work:
        if self._idle:
            self._idle.cancel()
            self._idle.join()
        if self._open is None or self._open[0] != run:
            self._clear()
            # In Ray's own folder, a copy that a killed worker leaves goes when Ray's files do.
            unpacked = pickle.loads(luggage).unpacked(
                keys, ray.get_runtime_context().get_temp_dir()
            )
            self._open = run, self._closing.enter_context(unpacked)
        return self._open[1]

    def leave(self) -> None:
        self._idle = threading.Timer(IDLE_SECONDS, self._clear)
        self._idle.daemon = True
        self._idle.start()

    def _clear(self) -> None:
        self._open = None
        self._closing.close()


_desk = _Desk()


def do_chunk(run: str, luggage: bytes, keys: Keys, chunk: Chunk, lanes: int) -> list[ScoredRow]:
    """The chunk's rows, `lanes` at a time, without the inputs that the driver already has."""
    work, cancel = _desk.take(run, luggage, keys), Cancel()
    parts = [chunk] if lanes == 1 else [[numbered] for numbered in chunk]
    threads = ThreadPoolExecutor(lanes, "kiln-batch")
    try:
        running = [threads.submit(lambda part: list(work(part, cancel)), part) for part in parts]
        # Ray cancels by a KeyboardInterrupt, which does not end a wait that has no time limit.
        while wait(running, TICK_SECONDS).not_done:
            pass
        rows = [row for future in running for row in future.result()]
    finally:
        cancel.set()
        threads.shutdown(cancel_futures=True)
        _desk.leave()
    for row in rows:
        row.input = {}
    return rows
