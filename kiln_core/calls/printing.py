"""Pass on what a call prints while it runs."""

import sys
import threading
from collections import deque

from kiln_sandbox.printed import OnPrint


class StreamPrinter:
    """An `OnPrint` that writes to this process's own streams, such as those of a cell.

    It shows up to half of `most_chars` at once, and the end of the rest on closing.
    """

    def __init__(self, most_chars: int) -> None:
        self._room, self._most_held = most_chars - most_chars // 2, most_chars // 2
        self._held: deque[tuple[str, str]] = deque()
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
            oldest_stream, oldest = self._held.popleft()
            if oldest[extra:]:
                self._held.appendleft((oldest_stream, oldest[extra:]))
            self._held_chars -= len(oldest[:extra])
            self._cut_chars += len(oldest[:extra])

    def close(self) -> None:
        if self._cut_chars:
            stream = self._held[0][0] if self._held else "stdout"
            getattr(sys, stream).write(f"\n[cut: {self._cut_chars:,} characters]\n")
        for stream, text in self._held:
            getattr(sys, stream).write(text)


class NestedPrinter:
    """An `OnPrint` that passes both streams on as "stdout", each line after the tool's name."""

    def __init__(self, name: str, on_print: OnPrint) -> None:
        self._prefix, self._on_print = f"[{name}] ", on_print
        self._is_in_line = False

    def __call__(self, stream: str, text: str) -> None:
        lines = text.removesuffix("\n").replace("\n", f"\n{self._prefix}")
        start, end = "" if self._is_in_line else self._prefix, "\n" if text.endswith("\n") else ""
        self._is_in_line = not end
        self._on_print("stdout", start + lines + end)

    def close(self) -> None:
        """End the last line, so that what is printed next starts its own."""
        if self._is_in_line:
            self("stdout", "\n")
