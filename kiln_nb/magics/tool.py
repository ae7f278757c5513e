"""%%kiln_tool."""

import json
from argparse import Namespace
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import cell_magic, magics_class

from kiln_nb.magics.base import KilnMagics, artifact_parser, parsed_by

TOOL = artifact_parser("%%kiln_tool")
TOOL.add_argument("--description", metavar="TEXT", help="what a model is told, not the docstring")
TOOL.add_argument(
    "--schema", metavar="VARIABLE", help="a variable that holds the parameters' JSON Schema"
)


@magics_class
class ToolMagics(KilnMagics):
    @cell_magic
    @parsed_by(TOOL)
    def kiln_tool(self, args: Namespace, cell: str) -> None:
        """Make a tool from the cell's `run` function, and bind NAME to it.

        The description and the schema come from run's docstring and signature. NAME(...) runs in
        the sandbox, and returns the string that a model would get. The cell must import and
        define all that it uses. Without --save it is a draft, and nothing is written.
        """
        from kiln_core.authoring import draft_tool

        schema = self._schema(args.schema) if args.schema else None
        self.define("tool", draft_tool, args, cell, schema=schema, description=args.description)

    def _schema(self, variable: str) -> dict[str, Any]:
        names = self.session.shell.user_ns
        if variable not in names:
            raise UsageError(f"--schema takes a variable's name, and there is no {variable!r}.")
        given = names[variable]
        try:
            schema = json.loads(given if isinstance(given, str) else json.dumps(given))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"--schema: {variable} must be a dict or JSON text ({error})."
            ) from None
        if not isinstance(schema, dict):
            raise UsageError(f"--schema: {variable} must hold a JSON object, not {schema!r:.40}.")
        if "properties" not in schema:
            inside = schema.get("function")
            for key in ("parameters", "input_schema", "inputSchema"):
                if key in (inside if isinstance(inside, dict) else schema):
                    path = f"['function'][{key!r}]" if isinstance(inside, dict) else f"[{key!r}]"
                    raise UsageError(
                        f"--schema: {variable} is a whole tool definition. Give a variable that "
                        f"holds only {variable}{path}."
                    )
        return schema
