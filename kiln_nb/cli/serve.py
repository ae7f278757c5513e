"""Serve a project's current tools over MCP, each call confined.

    kiln-nb serve demo --print-config     what to paste into a client, which then starts this
    kiln-nb serve demo --http             listen on 127.0.0.1, and print the settings for that

Clients are told when a save changes the list of tools.
"""

from __future__ import annotations

import os
import signal
import sys
from argparse import ArgumentParser, Namespace

from kiln_core.base.errors import KilnError
from kiln_nb.cli import print_json
from kiln_nb.options import LIMITS, add_project_arguments, add_serving_flags, runner_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.serving.service import Service
    from kiln_core.store import Project


def add_arguments(parser: ArgumentParser) -> None:
    add_project_arguments(parser)
    add_serving_flags(parser)
    parser.add_argument("--http", action="store_true", help="use HTTP, not stdin and stdout")
    parser.add_argument(
        "--print-config",
        action="store_true",
        help="print the settings with which a client starts this server itself, and exit",
    )


def run(args: Namespace) -> int:
    from kiln_core.serving.tools import service_for

    if args.http and args.print_config:
        raise KilnError("With --http the settings are printed at the start. Drop --print-config.")
    if not args.http and (args.port is not None or args.no_token):
        raise KilnError("--port and --no-token go with --http.")
    with runner_from(args) as runner:
        assert runner.project
        world = runner.project.worlds[args.world] if args.world else None
        service = service_for(runner, only=args.tools, reuse=args.reuse, world=world)
        if not world:
            _warn(runner.project, args)
        if args.print_config:
            entry = {"command": sys.executable, "args": _words(args, str(runner.project.folder))}
            print_json({"mcpServers": {service.name: entry}})
            if args.env:
                print(f'Add an "env" that sets {", ".join(args.env)}.', file=sys.stderr)
        elif args.http:
            _serve_http(service, args)
        else:
            _serve_stdio(service)
    return 0


def _warn(project: Project, args: Namespace) -> None:
    """Say what cannot be served, since otherwise only the agent would find out."""
    from kiln_core.store.tool_ids import parse_tool_id

    if not args.tools:  # A chosen tool that is broken has been refused already.
        for problem in project.tools.problems:
            print(f"Not served: {problem}", file=sys.stderr)
    if args.trust:
        return
    tools = [project.tools[name] for name in args.tools] or project.tools
    if needy := [
        t.key for t in tools if any(parse_tool_id(id).needs_trust for id in t.tool_allowlist)
    ]:
        print(
            f"Without --trust, these cannot reach their servers or models: {', '.join(needy)}.",
            file=sys.stderr,
        )


def _serve_stdio(service: Service) -> None:
    from kiln_core.serving.stdio import serve_stdio

    if sys.stdin.isatty():
        print("Waiting for an MCP client on standard input. See --print-config.", file=sys.stderr)
    serve_stdio(service)


def _serve_http(service: Service, args: Namespace) -> None:
    import json

    from kiln_core.serving import TOKEN_VARIABLE
    from kiln_core.serving.http import HttpServer

    with HttpServer(service, args.port or 0, require_token=not args.no_token) as server:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if not args.json:
            print(f"Serving {service.name} at {server.url}. Ctrl+C stops it.", file=sys.stderr)
        # A token that we made is printed, being nowhere else. One from the environment is not.
        settings = server.settings(reveal_token=not os.environ.get(TOKEN_VARIABLE))
        print(json.dumps(settings, indent=None if args.json else 2), flush=True)
        server.wait()


def _words(args: Namespace, project: str) -> list[str]:
    """Return this command's arguments in a form that works from any folder."""
    # -P, because a client may start us in a folder whose files must not be imported.
    words = ["-P", "-m", "kiln_nb", "serve", project]
    for name in ("trust", "allow_net", "reuse", "allow_read", "allow_write", "env", "tools"):
        flag, given = "--" + name.replace("_", "-"), getattr(args, name)
        if given is True:
            words.append(flag)
        elif given:
            is_path = name.startswith("allow")
            values = [os.path.abspath(os.path.expanduser(v)) if is_path else v for v in given]
            words += [word for value in values for word in (flag, value)]
    for name in ("world", *LIMITS):
        if given := getattr(args, name):
            words += ["--" + name.replace("_", "-"), str(given)]
    return words
