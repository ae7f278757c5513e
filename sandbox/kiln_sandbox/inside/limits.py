"""Set the limits that the operating system enforces. The warden enforces the rest."""

import sys


def apply(memory_bytes: int, file_bytes: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    wanted = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: file_bytes}
    if sys.platform == "linux":
        # Not RLIMIT_AS: native libraries reserve far more address space than they use.
        wanted[resource.RLIMIT_DATA] = memory_bytes
    for limit, value in wanted.items():
        ceiling = resource.getrlimit(limit)[1]
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(limit, (value, value))
