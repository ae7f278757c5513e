"""The systems that the smoke test runs on. To add one, add an entry to SYSTEMS."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from systems.environments import conda, conda_prefix, lowest, need, need_linux, venv
from systems.launcher import Launcher
from systems.llama import llama_cpp
from systems.wine import windows

NOBODY = 65534
BEST_LEVEL = {"linux": "full", "darwin": "basic"}.get(sys.platform, "portable")


@dataclass(frozen=True)
class System:
    about: str
    level: str
    """The level that the sandbox must reach there."""
    enter: Callable[[Path], AbstractContextManager[Launcher]]
    """Builds the system, given a temporary folder, and stops whatever it started on leaving."""
    pages: tuple[str, ...] = ("smoke.md",)
    """Files in pages/."""


def plain(build: Callable[..., Path], *arguments: str) -> Callable[[Path], nullcontext[Launcher]]:
    return lambda folder: nullcontext(Launcher(build(*arguments)))


@contextmanager
def ordinary_user(folder: Path) -> Iterator[Launcher]:
    python = conda("3.14")
    if os.geteuid() != 0:
        yield Launcher(python)
        return
    # Another user may be unable to reach this checkout, so it gets a copy that it cannot change.
    # Python itself knows where it was installed, so only the packages are copied.
    prefix, packages = (
        conda_prefix(folder / "python", "python=3.14"),
        "lib/python3.14/site-packages",
    )
    shutil.rmtree(prefix / packages)
    shutil.copytree(python.parents[1] / packages, prefix / packages, copy_function=_link)
    yield Launcher(prefix / "bin" / "python", user=NOBODY)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # The temporary folder is on another disk.
        shutil.copy2(source, target)


@contextmanager
def no_listener(folder: Path) -> Iterator[Launcher]:
    need_linux()
    python = venv("no-listener", choice=("nono-py",))  # On WSL2, it is installed by default.
    yield Launcher(python, [python, Path(__file__).with_name("hold_listener.py")])


@contextmanager
def few_files(folder: Path) -> Iterator[Launcher]:
    limited = [need("sh", "as on Linux and macOS"), "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    yield Launcher(venv(), limited, {"KILN_SANDBOX": "portable"})


SYSTEMS = {
    "venv": System("this Python, in a virtual environment", BEST_LEVEL, plain(venv)),
    **{
        f"conda-{version}": System(f"conda-forge's Python {version}", "full", plain(conda, version))
        for version in ("3.11", "3.12", "3.13", "3.14")
    },
    "ordinary-user": System("an account that is not root's", "full", ordinary_user),
    "lowest": System("the lowest version of every direct dependency", BEST_LEVEL, plain(lowest)),
    "no-listener": System("a kernel that refuses a seccomp listener", "basic", no_listener),
    "few-files": System(
        "the portable path with 256 open files", "portable", few_files, ("smoke.md", "crowd.md")
    ),
    "llama.cpp": System("a real model, served by llama.cpp", "full", llama_cpp, ("model.md",)),
    "windows": System("Windows' Python in a virtual environment, under Wine", "portable", windows),
}
