"""The loop that feeds workers and puts their rows back in order."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from kiln_core.batch.chunks import Chunk, ChunkCutter, Cut, Pace
from kiln_core.batch.progress import OnProgress, Progress
from kiln_core.rows.results import ScoredRow
from kiln_core.rows.sinks import Numbered, Sink
from kiln_sandbox import Cancel

Work = Callable[[Chunk, Cancel], Iterable[ScoredRow]]

# How far the others may run ahead of one slow row. This is what bounds a streamed run's memory.
WINDOW_BYTES = 12_000_000
TICK_SECONDS = 0.1
PARK_SECONDS = 0.5


@dataclass(frozen=True)
class BatchResult:
    interrupted: bool
    seconds: float
    #: How many rows the sink had from an earlier run.
    resumed: int


def cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_batch(
    inputs: Iterable[dict[str, Any]],
    work: Work,
    sink: Sink,
    *,
    workers: int,
    pace: Pace | None = None,
    total: int | None = None,
    progress: bool | OnProgress = True,
    cancel: Cancel | None = None,
) -> BatchResult:
    """Give `sink` one row for each input that it does not have yet, in input order.

    `work` runs on up to `workers` threads. It yields each row of its chunk as it finishes, and
    stops early once its Cancel is set; if it stops early by itself, so does the run. Inputs are
    read on the caller's thread, as they are needed.
    A KeyboardInterrupt, like `cancel`, ends the run and leaves what is finished in the sink.
    """
    started = time.perf_counter()
    batch = _Batch(work, sink, workers, ChunkCutter(sink, pace or Pace(), workers, total))
    interrupted, resumed = True, 0
    try:
        remaining = sink.resume(enumerate(inputs))
        resumed = sink.count
        with closing(Progress(resumed, total, shown=progress)) as bar:
            interrupted = not batch.run(remaining, bar.advance, cancel or Cancel())
    except KeyboardInterrupt:
        pass
    finally:
        batch.stop()
    return BatchResult(interrupted, time.perf_counter() - started, resumed + batch.recalled)


class _Batch:
    def __init__(self, work: Work, sink: Sink, workers: int, cutter: ChunkCutter) -> None:
        self.work, self.sink, self.workers, self.cutter = work, sink, workers, cutter
        self.pool = ThreadPoolExecutor(workers, thread_name_prefix="kiln-batch")
        self.stopping = Cancel()
        self.running = 0
        self.ended: SimpleQueue[Future[bool]] = SimpleQueue()
        self.arrived: deque[ScoredRow] = deque()
        self.early: dict[int, ScoredRow] = {}  # Finished, and waiting for a row before them.
        self.window: deque[tuple[int, int]] = deque()  # Each open cut's last row and bytes.
        self.window_bytes = 0
        self.kept: set[int] = set()  # From an earlier run, and not yet given back to the sink.
        self.recalled = 0

    def run(
        self, inputs: Iterator[Numbered], advance: Callable[[int], Any], cancel: Cancel
    ) -> bool:
        """Run the inputs, and return whether all of them were finished."""
        parked_at = time.monotonic()
        while not cancel.is_set():
            if self._has_room():
                self._submit(self.cutter.cut(inputs))
            done = self._take_ended(TICK_SECONDS if self.running and not self._has_room() else 0)
            advance(self._collect())
            self._release()
            if not all(future.result() for future in done):
                return False
            if self.cutter.exhausted and not self.running:
                return True
            if time.monotonic() - parked_at > PARK_SECONDS:
                self.sink.park(self.early.values())
                parked_at = time.monotonic()
        return False

    def stop(self) -> None:
        self.stopping.set()
        self.pool.shutdown(cancel_futures=True)
        self._collect()
        self.sink.finish(self.early.values())

    def _take_ended(self, patience: float) -> list[Future[bool]]:
        done: list[Future[bool]] = []
        with suppress(Empty):
            while True:
                done.append(self.ended.get(timeout=0 if done else patience))
        self.running -= len(done)
        return done

    def _has_room(self) -> bool:
        most, more = 2 * self.workers, self.cutter.chunks_per_cut
        if self.cutter.exhausted or self.running + more > most:
            return False
        return self.window_bytes < WINDOW_BYTES or len(self.window) * more < most

    def _submit(self, cut: Cut) -> None:
        self.arrived += cut.kept
        self.kept.update(row.row for row in cut.kept)
        if cut.last is not None:
            self.window.append((cut.last, cut.size))
            self.window_bytes += cut.size
        for chunk in cut.chunks:
            self.running += 1
            self.pool.submit(self._do, chunk).add_done_callback(self.ended.put)

    def _do(self, chunk: Chunk) -> bool:
        """Run one chunk, and return whether the work gave every row."""
        started, count = time.perf_counter(), 0
        for row in self.work(chunk, self.stopping):
            self.arrived.append(row)
            count += 1
        self.cutter.learn(len(chunk), time.perf_counter() - started)
        return count == len(chunk)

    def _collect(self) -> int:
        count = len(self.arrived)
        for _ in range(count):
            row = self.arrived.popleft()
            self.early[row.row] = row
        return count

    def _release(self) -> None:
        first = end = self.sink.count
        while end in self.early:
            end += 1
        # Dropped only once the sink has them, since an interrupt can land between any two lines.
        self.sink.extend([self.early[number] for number in range(first, end)])
        if self.kept:
            written = self.kept.intersection(range(first, end))
            self.kept -= written
            self.recalled += len(written)
        for number in range(first, end):
            del self.early[number]
        while self.window and self.window[0][0] < end:
            self.window_bytes -= self.window.popleft()[1]
