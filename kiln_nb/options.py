"""The flags that magics and the command line share."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core import Runner
    from kiln_sandbox import Grants, Limits, Sandbox

LIMITS = {
    "memory_mb": "memory that a call may use",
    "processes": "processes that a call may start",
    "file_mb": "size of a file that a call may write",
    "printed_chars": "printed text that is kept",
    "result_mb": "size of a result",
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def names(text: str) -> list[str]:
    """Split a comma-separated list, for flags declared with `action="extend"`."""
    return [name.strip() for name in text.split(",") if name.strip()]


def variables(text: str) -> list[str]:
    """Split a list of variables. NAME=VALUE stays whole, so that its refusal can hide VALUE."""
    return [text] if "=" in text else names(text)


def add_grant_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("grants (sandboxed code gets nothing else)")
    group.add_argument("--allow-net", action="store_true", help="use the network")
    for flag, metavar, purpose in (
        ("--allow-read", "PATH", "read this file or folder"),
        ("--allow-write", "PATH", "read and write this file or folder"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=purpose)
    group.add_argument(
        "--env",
        type=variables,
        action="extend",
        default=[],
        metavar="NAME",
        help="see this environment variable; its value is masked wherever shown",
    )


def grants_from(args: Namespace) -> Grants:
    from kiln_sandbox import Grants

    return Grants(net=args.allow_net, read=args.allow_read, write=args.allow_write, env=args.env)


def grant_flags(grants: Grants) -> dict[str, object]:
    """Return the flags that give these grants, for `cell_line`."""
    return {
        "--allow-net": grants.net,
        "--allow-read": list(grants.read),
        "--allow-write": list(grants.write),
        "--env": list(grants.env),
    }


def cell_line(magic: str, name: str, flags: Mapping[str, object]) -> str:
    """Write a magic's line. True gives a bare flag, a list repeats it, and "" omits it."""
    words = [magic, shlex.quote(name)]
    for flag, given in flags.items():
        for value in filter(None, given if isinstance(given, list) else [given]):
            joint = "=" if str(value).startswith("-") else " "
            words.append(flag if value is True else f"{flag}{joint}{shlex.quote(str(value))}")
    return " ".join(words)


def cell_of_tests(name: str, code: str) -> str:
    """Write a cell that runs this code as the tests of an artifact."""
    return f"{cell_line('%%kiln_test', name, {})}\n{code.rstrip()}"


def add_limit_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("limits")
    for limit, purpose in LIMITS.items():
        group.add_argument("--" + limit.replace("_", "-"), type=positive, metavar="N", help=purpose)


def limits_from(args: Namespace) -> Limits:
    from kiln_sandbox import Limits

    return Limits(**{limit: value for limit in LIMITS if (value := getattr(args, limit))})


def add_sandbox_flags(parser: ArgumentParser) -> None:
    """Add --trust, the grants and the limits, which are all that a Runner is made from."""
    parser.add_argument(
        "--trust",
        action="store_true",
        help="permit what cannot be confined: servers and model calls that only the project's "
        "files ask for, and the project's code on a system without confinement",
    )
    add_grant_flags(parser)
    add_limit_flags(parser)


def add_project_arguments(parser: ArgumentParser) -> None:
    """Add PROJECT and the sandbox's flags, for a command that runs a project's code."""
    parser.add_argument("project", metavar="PROJECT", help="a project's folder or project.kiln")
    add_sandbox_flags(parser)


def add_serving_flags(parser: ArgumentParser) -> None:
    """Add the flags that `kiln-nb serve` and %kiln_serve share."""
    add = parser.add_argument
    add("--tools", type=names, action="extend", default=[], metavar="A,B", help="serve only these")
    add("--reuse", action="store_true", help="keep each tool's process between calls")
    add("--world", metavar="NAME", help="serve this world, with an episode for each connection")
    add("--port", type=int, metavar="N", help="the HTTP port (default: any free one)")
    add("--no-token", action="store_true", help="let anyone on this machine call over HTTP")


def runner_from(args: Namespace, sandbox: Sandbox | None = None) -> Runner:
    """Make the runner that `add_project_arguments` describes. Use it in a `with` statement."""
    from kiln_core import Project, Runner

    project = Project.open(args.project, trust=args.trust)
    return Runner(project, grants=grants_from(args), limits=limits_from(args), sandbox=sandbox)
