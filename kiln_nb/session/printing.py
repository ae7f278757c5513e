"""Pass on what a call prints to its cell, while the call runs."""

import sys
import threading


class CellPrinter:
    """A printer that shows up to half of `most_chars` at once, and the rest's end on closing."""

    def __init__(self, most_chars: int) -> None:
        self._room, self._most_held = most_chars - most_chars // 2, most_chars // 2
        self._held: list[tuple[str, str]] = []
        self._held_chars = self._cut_chars = 0
        self._lock = threading.Lock()  # Nested calls print from threads of their own.

    def __call__(self, stream: str, text: str) -> None:
        with self._lock:
            now, later = text[: self._room], text[self._room :]
            self._room -= len(now)
            if now:
                getattr(sys, stream).write(now)
            if later:
                self._hold(stream, later)

    def _hold(self, stream: str, text: str) -> None:
        self._held.append((stream, text))
        self._held_chars += len(text)
        while (extra := self._held_chars - self._most_held) > 0:
            oldest_stream, oldest = self._held.pop(0)
            if oldest[extra:]:
                self._held.insert(0, (oldest_stream, oldest[extra:]))
            self._held_chars -= len(oldest[:extra])
            self._cut_chars += len(oldest[:extra])

    def close(self) -> None:
        if self._cut_chars:
            getattr(sys, self._held[0][0] if self._held else "stdout").write(
                f"\n[cut: {self._cut_chars:,} characters]\n"
            )
        for stream, text in self._held:
            getattr(sys, stream).write(text)
