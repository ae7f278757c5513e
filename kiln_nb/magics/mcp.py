"""%kiln_mcp, for the servers that tools call, and %kiln_serve, for serving tools."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core.magic import line_cell_magic, line_magic, magics_class

from kiln_core.base.errors import KilnError
from kiln_nb.magics.base import KilnMagics, MagicParser, parsed_by
from kiln_nb.options import add_serving_flags

if TYPE_CHECKING:
    from kiln_core.calls.nested_tools import NestedTool
    from kiln_core.mcp.servers import ServerStatus
    from kiln_core.serving.http import HttpServer

MCP = MagicParser("%kiln_mcp")
MCP.add_argument("action", nargs="?", default="list", choices=["list", "add", "import", "remove"])
MCP.add_argument("words", nargs=argparse.REMAINDER, help="as shown above")

ACTIONS = {action: MagicParser("%kiln_mcp") for action in ("list", "add", "import", "remove")}
ACTIONS["add"].add_argument("name", metavar="NAME")
ACTIONS["add"].add_argument("target", nargs="+", metavar="COMMAND or URL")
ACTIONS["add"].add_argument("--env", action="append", default=[])
ACTIONS["add"].add_argument("--header", action="append", default=[])
ACTIONS["add"].add_argument("--replace", action="store_true")
ACTIONS["import"].add_argument("file", nargs="?", metavar="FILE")
ACTIONS["import"].add_argument("--replace", action="store_true")
ACTIONS["remove"].add_argument("name", metavar="NAME")

SERVE = MagicParser("%kiln_serve")
SERVE.add_argument("action", nargs="?", default="start", choices=["start", "stop"])
add_serving_flags(SERVE)


@magics_class
class McpMagics(KilnMagics):
    _server: HttpServer | None = None

    @line_cell_magic
    @parsed_by(MCP)
    def kiln_mcp(self, args: argparse.Namespace, cell: str | None = None) -> None:
        """Add MCP servers and see their tools, which `--uses` can then name.

        %kiln_mcp                       open each server that may be opened, and list its tools
        %kiln_mcp add NAME [--env KEY] [--env KEY=VALUE] [--replace] -- COMMAND ARGUMENTS
        %kiln_mcp add NAME URL [--header "Authorization: Bearer ${VARIABLE}"] [--replace]
        %kiln_mcp import FILE [--replace]      a client's `mcpServers` JSON
        %%kiln_mcp import [--replace]          the same, with the JSON in the cell
        %kiln_mcp remove NAME

        A server runs outside the sandbox. Once it has answered, it is saved in the open project,
        without its secrets. `--env KEY` and `${VARIABLE}` read a secret from the environment.
        """
        action, words = args.action, args.words
        if action == "add" and "--" not in words and ACTIONS[action].parse_known_args(words)[1]:
            MCP.error(
                "`add` takes only --env, --header and --replace. Put `--` before a command that "
                "has flags of its own"
            )
        args = ACTIONS[action].parse_args(words)
        if (cell is not None) != (action == "import" and args.file is None):
            MCP.error("Give `import` either a file or a cell of JSON; nothing else takes a cell")
        servers = self.session.runner.catalog.servers
        if action == "list":
            self._show(servers.statuses(connect=True))
        elif action == "add":
            self._show([servers.add(args.name, _entry(args), replace=args.replace)])
        elif action == "remove":
            servers.remove(args.name)
            print(f"Removed {args.name}.")
        else:
            settings = Path(args.file).expanduser().read_bytes() if cell is None else cell
            self._show(statuses := servers.add_all(settings, replace=args.replace))
            if failed := [status.name for status in statuses if status.problem]:
                raise KilnError(f"Not added, for the reasons above: {', '.join(failed)}.")

    @line_magic
    @parsed_by(SERVE)
    def kiln_serve(self, args: argparse.Namespace) -> HttpServer | None:
        """Serve this notebook's tools, drafts too, over MCP on 127.0.0.1, with its grants.

        `server = %kiln_serve` gives `server.url` and `server.headers`. The token is never shown,
        since outputs are saved. Running it again restarts the server; `%kiln_serve stop` ends it.
        """
        if args.action == "stop":
            print(f"Stopped {self._server.url}." if self._server else "Nothing is being served.")
            self._stop()
            return None
        from kiln_core.serving.http import HttpServer
        from kiln_core.serving.tools import service_for

        world: Any = self.session.find(args.world, "world") if args.world else None
        service = service_for(self.session.runner, only=args.tools, reuse=args.reuse, world=world)
        self._stop()
        self._server = HttpServer(service, args.port or 0, require_token=not args.no_token)
        self.session.cleanup.callback(self._stop)
        return self._server

    def _show(self, statuses: list[ServerStatus]) -> None:
        if not statuses:
            print("There are no MCP servers here. `%kiln_mcp?` says how to add one.")
        choices = self.session.runner.catalog.choices()
        taken = {tool.name for tool in choices if not tool.id.startswith("mcp::")}
        for status in statuses:
            _show_card(status, taken)

    def _stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None


def _entry(args: argparse.Namespace) -> dict[str, Any]:
    from kiln_core.mcp.definitions import entry_from

    env = {}
    for word in args.env:
        name, given, value = word.partition("=")
        env[name] = value if given else f"${{{name}}}"
    headers = [re.fullmatch(r"([^:]+):\s*(.*)", word) for word in args.header]
    if not all(headers):
        MCP.error('Write a header as "Name: value"')
    return entry_from(args.target) | {"env": env, "headers": {h[1]: h[2] for h in headers if h}}


def _show_card(status: ServerStatus, taken: set[str]) -> None:
    from kiln_core.views.markup import clip
    from kiln_nb.display.card_builder import CardBuilder, show

    shadowed = [
        f"--uses {tool.name} means another tool here. For this one write {status.name}.{tool.name}."
        for tool in status.tools
        if tool.name in taken
    ]
    view = CardBuilder(
        status.name,
        [("MCP server", "muted"), ("saved", "good") if status.saved else ("not saved", "warn")],
        # Outputs are saved and shared, so a file beside the notebook is shown as typed.
        status.target.replace(f" {os.getcwd()}{os.sep}", " "),
        facts={_signature(tool): clip(tool.description, 200) for tool in status.tools},
        warnings=[status.problem] if status.problem else shadowed,
    )
    show(view)


def _signature(tool: NestedTool) -> str:
    schema = tool.parameters_schema
    required = schema.get("required") or ()
    names = (name if name in required else f"{name}=…" for name in schema.get("properties") or ())
    return f"{tool.name}({', '.join(names)})"
