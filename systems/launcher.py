"""Start a system's Python with a home folder of its own, and none of the developer's settings."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Launcher:
    python: Path
    wrapper: list[str | Path] = field(default_factory=list)
    """A command that is given the interpreter's command line, and runs it."""
    variables: dict[str, str] = field(default_factory=dict)
    user: int | None = None

    def run(self, folder: Path, *arguments: str) -> bool:
        """Run Python in `folder`, pass on what it prints, and return whether it succeeded."""
        home = folder / "home"
        home.mkdir(exist_ok=True)
        account = {}
        if self.user is not None:
            account = {"user": self.user, "group": self.user, "extra_groups": []}
            for path in (folder, home):
                os.chown(path, self.user, self.user)
        # Windows' Python cannot start with fewer.
        needed = {
            name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC") if name in os.environ
        }
        homes = ("HOME", "TMPDIR", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP")
        variables = dict.fromkeys(homes if os.name == "nt" else homes[:2], str(home))
        # The environment is not activated, since `python dev.py lab` does not activate its own.
        variables |= {"PATH": os.defpath, "LANG": "C.UTF-8"}
        # Under Wine, Python starts only if all of its standard streams are pipes.
        with subprocess.Popen(
            [*self.wrapper, self.python, *arguments],
            cwd=folder,
            env=needed | variables | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **account,
        ) as process:
            for line in process.stdout:
                print(f"  {line}", end="", flush=True)
        return process.returncode == 0
