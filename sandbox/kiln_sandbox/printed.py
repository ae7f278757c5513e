"""What a call printed, in bounded memory however much that is."""

import os

from kiln_sandbox.secrets import mask

TAIL_BYTES = 32_768


class Printed:
    """Keeps the start of one stream, and its end, where a dying process says where it was."""

    def __init__(self, most_chars: int) -> None:
        self.most_chars = most_chars
        self.head = bytearray()
        self.tail = b""
        self.size = 0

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

    def take(self) -> str:
        if not self.size:
            return ""
        text = mask(self.head.decode(errors="replace").replace(os.linesep, "\n"))
        if len(text) > self.most_chars or self.size > len(self.head):
            text = f"{text[: self.most_chars]}\n[cut: {self.size:,} bytes were printed]\n"
        self.head, self.tail, self.size = bytearray(), b"", 0
        return text
