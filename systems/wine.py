"""Windows' own build of Python, in a virtual environment, run by Wine."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from systems.environments import CACHE, Unavailable, conda_prefix, install, need, need_linux
from systems.launcher import Launcher

FOLDER = CACHE / "windows"
VERSION = "3.12"
VARIABLES = {
    "WINEPREFIX": str(FOLDER / "wine"),
    "WINEDEBUG": "-all",
    # No offers to download .NET or a browser, no desktop entries, no debugger's window after a
    # crash, and Microsoft's own C library, which conda-forge's Python brings.
    "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=d;winedbg.exe=d;ucrtbase=n,b",
}
PACKAGES = "from the Debian packages wine, wine64 and gcc-mingw-w64-x86-64-win32"
# Wheels built with Rust get their random numbers from ProcessPrng, which Wine 8 lacks.
RANDOM_NUMBERS = """
int SystemFunction036(void *buffer, unsigned size);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) {
    return SystemFunction036(buffer, size) & 1;
}
"""


@contextmanager
def windows(folder: Path) -> Iterator[Launcher]:
    need_linux()
    wine, server = need("wine", PACKAGES), need("wineserver", PACKAGES)
    environment = FOLDER / "venv"
    try:
        if not (environment / "Scripts" / "python.exe").exists():
            _build(wine, environment, folder)
        install(
            *("--python", sys.executable, "--target", environment / "Lib" / "site-packages"),
            *("--python-platform", "x86_64-pc-windows-msvc", "--python-version", VERSION),
        )
        yield Launcher(environment / "Scripts" / "python.exe", [wine], dict(VARIABLES))
    finally:
        subprocess.run([server, "-k"], env=VARIABLES)  # Ends this prefix's processes only.


def _build(wine: str, environment: Path, folder: Path) -> None:
    compiler = need("x86_64-w64-mingw32-gcc", PACKAGES)
    base = conda_prefix(FOLDER / "python", "--platform", "win-64", f"python={VERSION}")
    (base / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # Wine 8 cannot serve it.
    prefix = Path(VARIABLES["WINEPREFIX"])
    shutil.rmtree(prefix, ignore_errors=True)
    subprocess.run([wine, "winecfg", "-v", "win10"], env=VARIABLES | {"HOME": folder}, check=True)
    library = prefix / "drive_c" / "windows" / "system32" / "bcryptprimitives.dll"
    command = [compiler, "-shared", "-x", "c", "-", "-o", library, "-ladvapi32"]
    subprocess.run(command, input=RANDOM_NUMBERS, text=True, check=True)
    python = Launcher(base / "python.exe", [wine], VARIABLES)
    if not python.run(folder, "-m", "venv", "--without-pip", f"Z:{environment}"):
        raise Unavailable("This Wine cannot run Windows' Python. Version 8 can.")
