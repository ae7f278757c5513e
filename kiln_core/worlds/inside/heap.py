"""Keep a fork from copying pages that it has no need of.

Loading leaves holes all over the C heap. A fork's SQLite would put its small blocks in them, and
each would make it copy a page that it had been sharing. With the holes filled, the blocks go side
by side on fresh pages.
"""

import ctypes
import platform

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_SIZES = (65_000, 8000, 1000, *range(248, 23, -16))
_MOST_BLOCKS, _MOST_BYTES = 20_000, 8_000_000


def fill_holes() -> None:
    if not _IS_GLIBC:
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    end, frontier = libc.sbrk(0), 0
    for size in _SIZES:
        for _ in range(min(_MOST_BLOCKS, _MOST_BYTES // size)):
            # Holes are used first, so a block past all the others means that none is left.
            if (block := libc.malloc(size)) > (frontier or end - size):
                frontier = block
                break
