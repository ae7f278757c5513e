"""Serve a project's current tools over MCP, or its worlds' tasks over OpenEnv, all confined.

    kiln-nb serve demo --print-config     what to paste into a client, which then starts this
    kiln-nb serve demo --http             listen on 127.0.0.1, and print the settings for that
    kiln-nb serve demo --openenv          offer tasks, episodes and rewards to a trainer

MCP clients are told when a save changes the list of tools.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from argparse import ArgumentParser, Namespace

from kiln_core.base.errors import KilnError
from kiln_nb.cli import print_json
from kiln_nb.options import LIMITS, add_project_arguments, add_serving_flags, positive, runner_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.serving.service import Service
    from kiln_core.store import Project

FOR_OPENENV = ("host", "user", "max_turns", "max_steps", "max_sessions", "idle_timeout")
FOR_MCP = ("http", "print_config", "tools", "reuse")
MAX_SESSIONS = 256


def add_arguments(parser: ArgumentParser) -> None:
    add_project_arguments(parser)
    add_serving_flags(parser)
    parser.add_argument("--http", action="store_true", help="use HTTP, not stdin and stdout")
    parser.add_argument(
        "--print-config",
        action="store_true",
        help="print the settings with which a client starts this server itself, and exit",
    )
    add = parser.add_argument_group("for a trainer").add_argument
    add("--openenv", action="store_true", help="serve the tasks of the worlds, or of --world")
    add("--host", metavar="ADDRESS", help="listen here, and not on 127.0.0.1")
    add("--user", metavar="PROVIDER:NAME", help="the model that plays the user")
    add("--max-turns", type=positive, metavar="N", help="that user's messages (default: 30)")
    add("--max-steps", type=positive, metavar="N", help="actions in an episode (default: 200)")
    add("--max-sessions", type=positive, metavar="N", help="at once (default: 256)")
    add("--idle-timeout", type=positive, metavar="SECONDS", help="frees a session (default: 600)")


def run(args: Namespace) -> int:
    for name in FOR_MCP if args.openenv else FOR_OPENENV:
        if getattr(args, name):
            verb = "does not go" if args.openenv else "goes"
            raise KilnError(f"--{name.replace('_', '-')} {verb} with --openenv.")
    return _serve_openenv(args) if args.openenv else _serve_mcp(args)


def _serve_openenv(args: Namespace) -> int:
    from contextlib import nullcontext
    from importlib.util import find_spec

    from kiln_core.base.extras import needs_extra
    from kiln_core.base.words import counted
    from kiln_core.llm.client import RETRIES
    from kiln_core.rollouts.simulation import SimulatedUser
    from kiln_core.serving import TOKEN_VARIABLE
    from kiln_core.serving.guarded import IDLE_SECONDS, GuardedServer
    from kiln_core.serving.listening import LOOPBACK
    from kiln_core.serving.training import MAX_STEPS, ServedTasks

    if args.max_turns and not args.user:
        raise KilnError("--max-turns goes with --user.")
    if find_spec("openenv") is None:
        raise KilnError(needs_extra("openenv"))
    # OpenEnv imports Gradio if it can, for a web page that we do not serve. That takes seconds.
    sys.modules.setdefault("gradio", None)  # type: ignore[arg-type]
    from kiln_core.serving.openenv_app import openenv_app

    user = SimulatedUser.of(args.user, args.max_turns, RETRIES) if args.user else None
    with runner_from(args) as runner, user.open() if user else nullcontext() as meet:
        assert runner.project
        tasks = ServedTasks(runner, runner.project, args.world, meet, args.max_steps or MAX_STEPS)
        for problem in tasks.problems:
            print(f"Not served: {problem}", file=sys.stderr)
        idle = args.idle_timeout or IDLE_SECONDS
        with GuardedServer(
            openenv_app(tasks, args.max_sessions or MAX_SESSIONS, idle),
            args.port or 0,
            host=args.host or LOOPBACK,
            require_token=not args.no_token,
            idle_seconds=idle,
        ) as server:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            is_secret = server.token and os.environ.get(TOKEN_VARIABLE)
            url = f"{server.address}/${TOKEN_VARIABLE}" if is_secret else server.url
            count = counted(len(tasks.by_name), "task")
            print(f"Serving {count} over OpenEnv. Ctrl+C stops it.", file=sys.stderr)
            print(json.dumps({"url": url}) if args.json else url, flush=True)
            server.wait()
    return 0


def _serve_mcp(args: Namespace) -> int:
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
