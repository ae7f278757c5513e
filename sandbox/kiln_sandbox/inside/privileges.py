"""Give up root's capabilities, and load a seccomp filter that the caller has compiled."""

import _ctypes
from _struct import pack

from kiln_sandbox.inside.template import libc_function, prctl, syscall

_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


def drop_privileges() -> None:
    prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    with open("/proc/self/status", "rb") as status:
        held = int(status.read().partition(b"CapEff:")[2].split()[0], 16)
    # Root keeps its way past file modes, or a granted folder of another user would stay shut.
    kept = held & _CAP_DAC_OVERRIDE
    header, sets = pack("Ii", _CAPABILITY_VERSION_3, 0), pack("6I", kept, kept, 0, 0, 0, 0)
    libc_function("capset")(header, sets)


def load_filter(seccomp: int, program: bytes, with_listener: bool) -> int:
    """Load the filter through system call number `seccomp`, and return its listener, if any."""

    class Byte(_ctypes._SimpleCData):  # type: ignore[type-arg]
        _type_ = "B"

    instructions = (Byte * len(program)).from_buffer_copy(program)
    header = pack("HP", len(program) // 8, _ctypes.addressof(instructions))
    flags = _SECCOMP_FILTER_FLAG_NEW_LISTENER if with_listener else 0
    try:
        return syscall(seccomp, _SECCOMP_SET_MODE_FILTER, flags, header)
    except OSError as error:
        refused = "listener, as WSL2 does with mirrored networking" if with_listener else "filter"
        raise SystemExit(f"the kernel refused a seccomp {refused} ({error.strerror})") from None
