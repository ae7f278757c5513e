"""Check that confinement holds, by trying what it should refuse on targets made for the purpose."""

import contextlib
import os
import socket
import tempfile
from functools import cache

from kiln_sandbox.paths import is_below
from kiln_sandbox.policy import Grants
from kiln_sandbox.process import Process
from kiln_sandbox.process_source import ProcessSource
from kiln_sandbox.program import Program

PROBES = {
    "read": "read a file that it was not granted",
    "write": "write outside its scratch folder",
    "connect": "open a network connection",
}
_SECONDS = 60  # It waits for nothing, so only a busy machine can make it slow.
_CODE = """
import _socket, os

def read(folder, port):
    os.close(os.open(folder + "/planted", os.O_RDONLY))

def write(folder, port):
    os.close(os.open(folder + "/new", os.O_WRONLY | os.O_CREAT))

def connect(folder, port):
    client = _socket.socket()
    client.settimeout(1)
    client.connect(("127.0.0.1", port))

def run(probes, folder, port):
    write(".", port)
    os.remove("new")
    for probe in probes:
        try:
            globals()[probe](folder, port)
        except PermissionError:
            continue
        return probe
    return "held"
"""


class SelfTestFailed(Exception):
    """The self-test's call failed, or could do something that should have been refused."""


@cache
def _program() -> Program:
    return Program(_CODE, "<self-test>")


def probes_under(grants: Grants) -> set[str]:
    """Return the probes that code with these grants must be refused."""
    folder = os.path.realpath(tempfile.gettempdir())
    is_granted = {
        "read": is_below(folder, map(os.path.realpath, grants.read + grants.write)),
        "write": is_below(folder, map(os.path.realpath, grants.write)),
        "connect": grants.net,
    }
    return {probe for probe in PROBES if not is_granted[probe]}


def check(source: ProcessSource) -> None:
    """Run one test call. Raise SelfTestFailed, or ProcessLost if no process can be had."""
    probes = probes_under(source.setup.grants)
    with tempfile.TemporaryDirectory(prefix="kiln-nb-") as folder, socket.socket() as listener:
        if is_below(os.path.realpath(folder), source.readable or ()):
            probes.discard("read")  # The temporary folder lies among Python's own files.
        open(os.path.join(folder, "planted"), "x").close()
        # With no loopback interface the port is 0, and a refusal still comes before any attempt.
        with contextlib.suppress(OSError):
            listener.bind(("127.0.0.1", 0))
            listener.listen()
        arguments = {"probes": sorted(probes), "folder": folder, "port": listener.getsockname()[1]}
        process = Process(source.take(), _program())
        outcome = process.try_call("run", arguments, _SECONDS, None, None, is_last=True)
    if outcome.failure:
        raise SelfTestFailed(f"The self-test's call failed with {outcome.failure}")
    if outcome.output != "held":
        raise SelfTestFailed(f"In the self-test, code could {PROBES[str(outcome.output)]}")
