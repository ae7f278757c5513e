"""What a call printed, in bounded memory however much that is."""

import codecs
import os
from collections.abc import Callable

from kiln_sandbox.secrets import SHORTEST_END, StreamMask, mask

TAIL_BYTES = 32_768

OnPrint = Callable[[str, str], object]
"""A callback for "stdout" or "stderr", and masked text that a running call has printed there."""


class PrintedText:
    """The start of one stream, and its end, where a dying process says where it was."""

    def __init__(self, most_chars: int) -> None:
        self.most_chars = most_chars
        self.head = bytearray()
        self.tail = b""
        self.size = 0
        self._passed_on = 0
        self._stream: _MaskingDecoder | None = None

    def add(self, data: bytes) -> None:
        # Kept beyond the limit, so that a secret which straddles it is whole when masked.
        if len(self.head) < self.most_chars * 4 + TAIL_BYTES:
            self.head += data
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        self.size += len(data)

    def take_back(self, count: int) -> None:
        """Forget the last `count` bytes, which were not the code's own."""
        self.size -= count
        del self.head[self.size :]
        self.tail = self.tail[: max(0, len(self.tail) - count)]

    def new_text(self, is_last: bool = False) -> str:
        """Return what has been printed since this was last asked, as far as it is safe to show."""
        if not self.size:
            return ""
        stream = self._stream = self._stream or _MaskingDecoder()
        text = stream.feed(bytes(self.head[self._passed_on :]))
        unread = self.size - max(self._passed_on, len(self.head))
        self._passed_on = self.size
        if unread > len(self.tail):
            stream = self._stream = _MaskingDecoder()
            text += f"\n[cut: {unread - len(self.tail):,} bytes]\n"
            text += stream.feed(self.tail)[SHORTEST_END:]  # So short a scrap is not masked.
        elif unread > 0:
            text += stream.feed(self.tail[-unread:])
        return text + stream.finish() if is_last else text

    def take(self) -> str:
        """Return all that was printed, masked, or if that is too long its start and its end."""
        if not self.size:
            return ""
        text, is_whole = _as_text(self.head), self.size == len(self.head)
        if len(text) > self.most_chars or not is_whole:
            end = text if is_whole else _as_text(self.tail)[SHORTEST_END:]
            end = end[max(0, len(end) - self.most_chars // 2) :]
            start = text[: self.most_chars - len(end)]
            text = f"{start}\n[cut: {self.size:,} bytes were printed]\n{end}"
        self.head, self.tail, self.size, self._passed_on, self._stream = (
            bytearray(),
            b"",
            0,
            0,
            None,
        )
        return text


def _as_text(data: bytes | bytearray) -> str:
    return mask(data.decode(errors="replace").replace(os.linesep, "\n"))


class _MaskingDecoder:
    """A decoder that masks bytes in parts, which may split a character or a secret."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._mask = StreamMask()

    def feed(self, data: bytes) -> str:
        return self._mask.feed(self._decoder.decode(data).replace(os.linesep, "\n"))

    def finish(self) -> str:
        return self._mask.feed(self._decoder.decode(b"", final=True)) + self._mask.finish()
