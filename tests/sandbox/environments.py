"""A virtual environment made for a test, in which a script drives a sandbox."""

import json
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

PRELUDE = """
import json, os, pathlib, sys, sysconfig, textwrap
from kiln_sandbox import Grants, Program, Sandbox
sandbox, found = Sandbox(), {}
packages = pathlib.Path(sysconfig.get_path("purelib"))
def call(code, grants=Grants(), **arguments):
    program = code if isinstance(code, Program) else Program(textwrap.dedent(code))
    outcome = sandbox.run(program, "run", arguments, grants=grants)
    return str(outcome.failure) if outcome.failure else outcome.value
def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("unsaved").write_text(textwrap.dedent(text))
    path.with_name("unsaved").replace(path)  # As editors do.
"""


class Environment:
    """Has this project's packages, and whatever a test puts in `packages`."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, symlinks=True)
        (self.packages,) = folder.glob("lib/*/site-packages")
        ours = sysconfig.get_path("purelib")
        (self.packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
        self.python = folder / "bin" / Path(sys.executable).name

    def install(self, name, text):
        (path := self.packages / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def run(self, script, level="full"):
        """Return what the script has put in `found`."""
        script = f"{PRELUDE}{textwrap.dedent(script)}\nprint(json.dumps(found))"
        command = [self.python, "-I", "-c", script]
        variables = {"KILN_SANDBOX": level, "HOME": str(self.folder.parent)}
        return json.loads(subprocess.check_output(command, cwd=self.folder, env=variables))
