"""A progress bar with the time left, for terminals and notebooks."""

import time
from typing import Any

DELAY_SECONDS = 0.5


class Progress:
    """Made only once a run has proved slow: even a hidden bar leaves widgets in a notebook."""

    def __init__(self, done: int, total: int | None, *, shown: bool) -> None:
        self._done, self._total = done, total
        self._due = time.monotonic() + DELAY_SECONDS if shown else float("inf")
        self._bar: Any = None

    def advance(self, rows: int) -> None:
        self._done += rows
        if self._bar is not None:
            self._bar.update(rows)
        elif time.monotonic() > self._due:
            from tqdm.auto import tqdm

            # disable=None hides it where the output is a file or a pipe.
            self._bar = tqdm(
                total=self._total,
                initial=self._done,
                unit=" rows",
                smoothing=0.05,
                leave=False,
                disable=None,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
