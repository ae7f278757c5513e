"""The frames that a caller and a sandboxed process exchange.

Towards the process go marshalled values. Back come only text and JSON, which are safe to read.
"""

from _struct import Struct

HEADER = Struct("<3sBQ")
MAGIC = b"\xffkn"

# From the process.
HELLO = 1  # Its pid, sent before any of the author's code can run.
TEXT = 2  # The call ends: a string.
JSON = 3  # The call ends: any other value.
FAILED = 4  # The call ends: a description of the failure.
NOTES = 5  # More about the call that is running.
ASK = 6  # A question, such as a nested call, with a number for the answer.
IMPORTING = 7  # Before HELLO: it has started, and now imports ahead of its call.
PAUSED = 0x80  # Added to an ending: the next call of the batch waits until printed text is read.

# To the process: requests and the word to go on carry this number, answers their question's.
MAIN = 0
LOAD_TEMPLATE = "<load>"  # Run the top level, which BECOME_TEMPLATE will follow.
BECOME_TEMPLATE = "<template>"
LOST_CHANNEL = 86  # The exit code of a process that cannot send its result.

# Orders to a template have one size, so that each read brings one order and its descriptors.
ORDER_SIZE = 256
FORK, REAP, WARM, SHOW = range(4)
OWN_DETAILS = "/proc/self"  # Warmed like a module, it lets each later worker read its own.
PERHAPS = "?"  # Put before a module to warm that a call may never import, and so must not notice.
CANNOT_FORK = "1"  # The answer of a template, or a worker, whose forks would not be independent.
HAS_DRAWN = "2"  # The answer of a worker whose forks would share a random number.


def frame(kind: int, payload: bytes) -> bytes:
    return HEADER.pack(MAGIC, kind, len(payload)) + payload
