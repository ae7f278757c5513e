"""Build the Python environments that the systems use, and install this checkout in them."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from dev import ROOT, python_of

CACHE = ROOT / ".systems"


class Unavailable(Exception):
    """This machine lacks something that a system needs. The message says what."""


def need(program: str, where_from: str) -> str:
    if found := shutil.which(program):
        return found
    raise Unavailable(f"It needs the program {program} on PATH, {where_from}.")


def need_linux() -> None:
    if sys.platform != "linux":
        raise Unavailable("It needs Linux.")


def uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], cwd=ROOT, check=True)


@cache
def wheel() -> Path:
    uv("build", "--wheel", "--clear", "--out-dir", CACHE / "dist")
    return next((CACHE / "dist").glob("*.whl"))


def install(*where: str | Path, choice: tuple[str, ...] = ()) -> None:
    """Make an environment hold this checkout's wheel, its dependencies and nothing else."""
    wanted = ["-r", "pyproject.toml", "--extra", "worlds", *choice]
    uv("pip", "install", *where, "--exact", "--upgrade", *wanted)
    uv("pip", "install", *where, "--no-deps", wheel())


def conda_prefix(folder: Path, *arguments: str) -> Path:
    if not (folder / "complete").exists():
        micromamba = need("micromamba", "from mamba.readthedocs.io")
        shutil.rmtree(folder, ignore_errors=True)
        # It lists every environment in the home folder, so it gets another, with the same settings.
        files = {"CONDARC": Path.home() / ".condarc", "MAMBARC": Path.home() / ".mambarc"}
        settings = {name: str(file) for name, file in files.items() if file.exists()}
        variables = settings | os.environ | {"HOME": str(CACHE / "mamba")}
        command = [micromamba, "create", "-q", "-y", "-r", CACHE / "mamba"]
        command += ["-p", folder, "-c", "conda-forge", "--override-channels", *arguments]
        subprocess.run(command, env=variables, check=True)
        (folder / "complete").touch()
    return folder


@cache
def conda(version: str) -> Path:
    """Return the interpreter of a conda-forge environment."""
    need_linux()
    python = python_of(conda_prefix(CACHE / f"conda-{version}", f"python={version}"))
    # Before 3.13 it comes with setuptools, and removing that would leave its .pth file behind.
    install("--python", python, choice=("setuptools",))
    return python


@cache
def venv(name: str = "venv", base: str = sys.executable, choice: tuple[str, ...] = ()) -> Path:
    """Return the interpreter of a virtual environment over the Python that `base` names."""
    python = python_of(CACHE / name)
    if not python.exists():
        uv("venv", "--clear", "--python", base, CACHE / name)
    install("--python", python, choice=choice)
    return python


def lowest() -> Path:
    """Return an interpreter that has the oldest Python and direct dependencies that we allow."""
    # pyproject.toml says why mcp's floor is not there. kiln_core checks it at first use instead.
    return venv("lowest", "3.11", ("--resolution", "lowest-direct", "mcp>=1.30"))
