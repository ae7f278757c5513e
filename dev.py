"""Set up a checkout with nothing but Python.

python dev.py lab          install everything and open the first tutorial
python dev.py test         install everything and run every check
python dev.py benchmark    install everything and time it beside its peers
python dev.py models       write Kiln's model names, from the kiln-ai in benchmarks/peers/kiln.txt
python dev.py systems      run a smoke test on other Pythons and systems
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"


def python_of(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*module: str | Path, cwd: Path = ROOT) -> None:
    subprocess.run([python_of(ENVIRONMENT), "-m", *module], cwd=cwd, check=True)


def install(environment: Path, *requirements: str | Path) -> None:
    # Without bytecode every fresh process compiles its imports again, here and in the peers.
    run("uv", "pip", "install", "-q", "--compile-bytecode", "-p", environment, *requirements)


def set_up(*requirements: str) -> None:
    if not python_of(ENVIRONMENT).exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print("Installing into .venv. The first time takes a few minutes.", file=sys.stderr)
    run("pip", "install", "-q", "uv")
    if requirements:
        install(ENVIRONMENT, *requirements)


def peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment, made from benchmarks/peers/NAME.txt.

    A first line such as `# python 3.12` asks for another Python than this one.
    """
    from filelock import FileLock

    # Kiln imports LiteLLM, which would otherwise download a price list each time.
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    requirements = ROOT / "benchmarks" / "peers" / f"{name}.txt"
    wanted = requirements.read_text()
    environment = ROOT / ".peers" / name
    installed = environment / "installed.txt"
    with FileLock(ROOT / ".peers" / f"{name}.lock"):
        if not installed.exists() or installed.read_text() != wanted:
            version = wanted.split()[2] if wanted.startswith("# python ") else sys.executable
            run("uv", "venv", "-q", "--clear", "-p", version, environment)
            install(environment, "-r", requirements)
            installed.write_text(wanted)
    return python_of(environment)


def main(command: str = "", *arguments: str) -> None:
    if command == "lab":
        set_up("-e", ".[worlds]")
        run("kiln_nb", "lab", *arguments, cwd=Path.cwd())
    elif command == "test":
        set_up("-e", ".[worlds,ray]", "--group", "dev")
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        subprocess.run(
            [python_of(ENVIRONMENT).with_name("lint-imports"), "--no-cache"], cwd=ROOT, check=True
        )
        run("deptry", "kiln_nb", "kiln_core", "sandbox")
        run("pytest", "-n", "auto", "--dist", "loadfile", *arguments)
    elif command == "benchmark":
        set_up("-e", ".[worlds,ray]", "--group", "dev")
        run("benchmarks", *arguments)
    elif command == "models":
        set_up("-e", ".")
        run("benchmarks.model_names")
    elif command == "systems":
        set_up()
        run("systems", *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("kiln-nb needs Python 3.11 or later.")
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
