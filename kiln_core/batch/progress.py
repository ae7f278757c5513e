"""A progress bar with the time left, for terminals and notebooks."""

import time
from collections.abc import Callable
from typing import Any

DELAY_SECONDS = 0.5
#: Is told, on the run's thread, how many rows are done, and of how many if that is known.
OnProgress = Callable[[int, int | None], object]


class Progress:
    """A reporter of a run's progress: to a function, or by a bar once the run proves slow.

    The bar is not made sooner, because even a hidden one leaves widgets in a notebook.
    """

    def __init__(
        self, done: int, total: int | None, *, shown: bool | OnProgress, unit: str = "rows"
    ) -> None:
        self._done, self._total, self._unit = done, total, unit
        self._tell = shown if callable(shown) else None
        self._due = time.monotonic() + DELAY_SECONDS if shown else float("inf")
        self._bar: Any = None

    def advance(self, rows: int) -> None:
        self._done += rows
        if self._tell:
            self._tell(self._done, self._total)
        elif self._bar is not None:
            self._bar.update(rows)
        elif time.monotonic() > self._due:
            from tqdm.auto import tqdm

            # disable=None hides it where the output is a file or a pipe.
            self._bar = tqdm(
                total=self._total,
                initial=self._done,
                unit=f" {self._unit}",
                smoothing=0.05,
                leave=False,
                disable=None,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
