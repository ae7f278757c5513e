"""What every benchmark shares: timing, running a peer, and the table of figures."""

import json
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from dev import peer_python


@dataclass
class Figure:
    """One row of the table. Times are in seconds; `unit` may also be "/s", "MB" or "%"."""

    work: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    target: str = ""
    unit: str = "s"

    def spell(self, value: float) -> str:
        if self.unit != "s" or value >= 100:
            return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"
        return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"

    def row(self) -> str:
        peer = ratio = ""
        if self.peer is not None:
            peer = f"{self.spell(self.peer)} ({self.peer_name})"
            times = self.ours / self.peer if self.unit == "/s" else self.peer / self.ours
            ratio = f"{times:,.0f}×" if times >= 10 else f"{times:.2f}×"
        return f"| {self.work} | {self.spell(self.ours)} | {peer} | {ratio} | {self.target} |"


def timings(work: Callable[[], object], count: int, warm_up: int = 3) -> list[float]:
    """Seconds taken by each of `count` runs, back to back."""
    seconds = []
    for _ in range(warm_up + count):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return seconds[warm_up:]


def median_time(work: Callable[[], object], count: int, warm_up: int = 3) -> float:
    return statistics.median(timings(work, count, warm_up))


@contextmanager
def sampled_memory() -> Iterator[list[tuple[float, float]]]:
    """Note every two seconds the megabytes of this process, and of it with all below it."""
    samples, over, me = [], threading.Event(), psutil.Process()

    def sample() -> None:
        while not over.wait(2):
            samples.append((_megabytes([me]), _megabytes([me, *me.children(recursive=True)])))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        over.set()


def _megabytes(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def ask_peer(peer: str, script: str, *arguments: str | Path) -> Any:
    """Run benchmarks/peers/SCRIPT in a peer's environment; its last line of output is JSON."""
    command = [peer_python(peer), Path(__file__).parent / "peers" / script, *arguments]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def print_table(figures: Iterable[Figure]) -> None:
    print("| work | kiln-nb | peer | better by | target |\n|---|---|---|---|---|")
    for figure in figures:
        print(figure.row(), flush=True)
