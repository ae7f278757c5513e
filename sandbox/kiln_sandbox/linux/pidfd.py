"""`os.pidfd_open`, which conda's and uv's Pythons lack: they are built against old headers."""

from kiln_sandbox.inside.template import syscall

_PIDFD_OPEN = 434  # The same on every architecture.


def pidfd_open(pid: int) -> int:
    """Return a descriptor that becomes readable when the process exits."""
    return syscall(_PIDFD_OPEN, pid, 0)
