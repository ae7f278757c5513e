"""Build other systems' environments in .systems/, and run a smoke test of this checkout in each."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dev import ROOT
from systems.environments import CACHE, Unavailable
from systems.table import SYSTEMS

PAGES = Path(__file__).parent / "pages"


def check(name: str, tutorials: bool) -> bool:
    system = SYSTEMS[name]
    pages = [PAGES / page for page in system.pages]
    if tutorials:
        pages += [ROOT / "README.md", *sorted(ROOT.glob("notebooks/*.ipynb"))]
    with tempfile.TemporaryDirectory(prefix="kiln-system-", ignore_cleanup_errors=True) as top:
        Path(top).chmod(0o755)  # For a system that runs as another user.
        folder = Path(top, "my wörk")
        folder.mkdir()
        for file in (PAGES / "execute.py", *pages):
            shutil.copyfile(file, folder / file.name)
        with system.enter(Path(top)) as launcher:
            launcher.variables["EXPECTED_LEVEL"] = system.level
            has_passed = launcher.run(
                folder, "-Xutf8", "execute.py", *(page.name for page in pages)
            )
        kept = CACHE / "notebooks" / name
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        for notebook in folder.glob("*.ran.ipynb"):
            shutil.copy(notebook, kept)
    return has_passed


def main() -> int:
    parser = argparse.ArgumentParser(
        "python dev.py systems",
        description=__doc__,
        epilog="\n".join(f"  {name:15}{system.about}" for name, system in SYSTEMS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="default: all of those below")
    parser.add_argument(
        "--tutorials", action="store_true", help="also run the README's example and the tutorials"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SYSTEMS]:
        parser.error(f"There is no system {unknown[0]}. Choose from {', '.join(SYSTEMS)}.")
    verdicts = {}
    for name in args.names or SYSTEMS:
        print(f"{name}: {SYSTEMS[name].about}", flush=True)
        started = time.monotonic()
        try:
            verdict = "passed" if check(name, args.tutorials) else "FAILED"
            verdicts[name] = f"{verdict} in {time.monotonic() - started:.0f} s"
        except Unavailable as error:
            verdicts[name] = f"NOT RUN. {error}"
        except subprocess.CalledProcessError as error:
            verdicts[name] = f"NOT BUILT. {error}"
    print("", *(f"{name:15}{verdict}" for name, verdict in verdicts.items()), sep="\n")
    return 0 if all(verdict.startswith("passed") for verdict in verdicts.values()) else 1


sys.exit(main())
