"""Call one saved tool in the sandbox, and print the string that a model would get.

What the tool prints, and any warning or failure, goes to standard error.

  kiln-nb call demo word_count '{"text": "a b a"}'
  kiln-nb call demo word_count @arguments.json
  echo '{"text": "a b a"}' | kiln-nb call demo word_count -
"""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_nb.cli import print_json
from kiln_nb.options import add_project_arguments, runner_from

if TYPE_CHECKING:
    from kiln_core import CallResult


def add_arguments(parser: ArgumentParser) -> None:
    add_project_arguments(parser)
    parser.add_argument("name", metavar="NAME", help="a tool's name, or the id of any version")
    parser.add_argument(
        "arguments",
        metavar="ARGUMENTS",
        nargs="?",
        default="{}",
        help="a JSON object, @FILE that holds one, or - for standard input",
    )


def run(args: Namespace) -> int:
    from kiln_sandbox.secrets import mask

    arguments = _read(args.arguments)
    with runner_from(args) as runner:
        assert runner.project
        result = runner.call(runner.project.tools[args.name], arguments)
    if args.json:
        print_json(_summary(result))
        return int(result.failure is not None)
    sys.stderr.write(result.printed_by_tools + result.stdout + result.stderr)
    for warning in result.warnings:
        print(f"Warning: {mask(warning)}", file=sys.stderr)
    if result.failure:
        print(result.failure.traceback or result.failure, file=sys.stderr)
        return 1
    print(mask(result.output or ""))
    return 0


def _read(given: str) -> dict[str, Any]:
    source: str | bytes = given
    if given == "-":
        source = sys.stdin.buffer.read()
    elif given.startswith("@"):
        source = Path(given[1:]).expanduser().read_bytes()
    example = """They should look like '{"text": "a b a"}'."""
    try:
        arguments = json.loads(source)
    except UnicodeDecodeError:
        raise KilnError("The arguments are not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise KilnError(f"The arguments are not JSON: {error}. {example}") from None
    if not isinstance(arguments, dict):
        raise KilnError(f"The arguments must be a JSON object, not {arguments!r:.40}. {example}")
    return arguments


def _summary(result: CallResult) -> dict[str, Any]:
    failure = result.failure
    plain = (
        "output",
        "error",
        "stdout",
        "stderr",
        "printed_by_tools",
        "seconds",
        "warnings",
        "usage",
    )
    of_failure = ("kind", "type", "message", "line", "traceback")
    of_call = ("name", "arguments", "output", "error", "seconds")
    return _fields(result, plain) | {
        "failure": _fields(failure, of_failure) if failure else None,
        "tool_calls": [_fields(call, of_call) for call in result.tool_calls],
    }


def _fields(record: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
