"""Start one of the sandbox's interpreters, with none of the caller's environment."""

import contextlib
import marshal
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kiln_sandbox.installation import Installation
from kiln_sandbox.policy import MB, Grants, Limits

BOOTED = b"\0booted\0"
"""An interpreter writes this to standard error once Python's own start-up is over."""

_MOST_DESCRIPTORS = 10_240 if sys.platform == "darwin" else 16_384
_BOOT = Path(__file__).parent / "inside" / "boot.py"
_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "MPLBACKEND": "module://kiln_sandbox.inside.figures",
    # Calls run side by side, so each gets one thread. Threads made at import also bar forking.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "_RJEM_MALLOC_CONF": "background_thread:false",
    # These allocators would otherwise reserve much of the memory limit.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "2",
}
_NEEDED_TO_START = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


@dataclass(frozen=True)
class Setup:
    """Everything that is fixed when an interpreter starts."""

    installation: Installation
    grants: Grants
    limits: Limits
    variables: tuple[tuple[str, str], ...] = field(repr=False)
    granted_files: tuple[tuple[int, int], ...]
    """The device and inode of each granted path. A replaced file needs new Landlock rules."""
    fixed_hashes: bool = field(default=False, compare=False)
    """Whether string hashes are fixed. A program asks for this, so comparisons leave it out."""


def start(role: str, setup: Setup, home: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Start `role`'s main(), which waits for `configure`."""
    programs = os.pathsep.join([os.path.dirname(sys.executable), "/usr/local/bin", os.defpath])
    environment = {**_ENVIRONMENT, "PATH": programs, "HOME": home, "TMPDIR": home}
    python = sys.executable
    if packages := setup.installation.editable.packages:  # For inside/children/sitecustomize.py.
        environment["KILN_SANDBOX_PACKAGES"] = "\n".join(map("=".join, packages.items()))
    if sys.platform == "win32":
        system = os.environ["SYSTEMROOT"]
        environment |= {"SYSTEMROOT": system, "USERPROFILE": home, "TEMP": home, "TMP": home}
        environment["PATH"] = f"{os.path.dirname(sys.executable)};{system}\\System32"
        # A venv's python.exe only starts the real one, whose id we need. multiprocessing does this.
        python, environment["__PYVENV_LAUNCHER__"] = sys._base_executable, sys.executable
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP  # Windows' new session.
    environment |= {name: os.environ[name] for name in _start_only(setup)}
    environment |= {name: value for name, value in setup.variables if not _is_pythons(name)}
    isolation = ["-I"]
    if setup.fixed_hashes:  # -I would ignore the variable. These are the rest of what it does.
        environment["PYTHONHASHSEED"], isolation = "0", ["-s", "-P"]
    return subprocess.Popen(
        [python, *isolation, "-u", "-X", "utf8", "-X", "faulthandler", _BOOT, role],
        env=environment,
        stdin=subprocess.PIPE,
        start_new_session=True,  # Out of reach of the Ctrl-C that is meant for the caller.
        **options,
    )


def configure(process: "subprocess.Popen[bytes]", setup: Setup, **settings: object) -> None:
    settings |= {
        "site_folders": setup.installation.site_folders,
        "checkouts": setup.installation.checkouts,
        "editable": setup.installation.editable.roots,
        "packages": setup.installation.packages,
        "booted": BOOTED,
        "start_only": _start_only(setup),
        "after_start": {name: value for name, value in setup.variables if _is_pythons(name)},
        "memory_bytes": setup.limits.memory_mb * MB,
        "file_bytes": setup.limits.file_mb * MB,
        "processes": setup.limits.processes,
    }
    # An interpreter that is slow to start, or stuck, must not hold us up on a full pipe.
    data = marshal.dumps(settings)
    threading.Thread(target=_write, args=(process.stdin, data), daemon=True).start()


def _write(stream: IO[bytes], data: bytes) -> None:
    with contextlib.suppress(OSError), stream:  # Whoever waits for it will say why it ended.
        stream.write(data)


def make_room_for_descriptors() -> None:
    """Raise our limit on open files, which is as low as 256 on macOS, as far as we may."""
    if sys.platform != "win32":
        with contextlib.suppress(ImportError, ValueError, OSError):
            import resource

            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            if soft < (wanted := min(hard, _MOST_DESCRIPTORS)):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _is_pythons(variable: str) -> bool:
    """Return whether a granted variable could change how the interpreter starts."""
    return variable.upper().startswith("PYTHON")


def _start_only(setup: Setup) -> list[str]:
    return [
        name for name in _NEEDED_TO_START if name in os.environ and name not in setup.grants.env
    ]
