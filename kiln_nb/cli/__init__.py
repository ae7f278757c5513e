"""The `kiln-nb` command. Only the chosen subcommand's module is imported.

A subcommand is a module here with `add_arguments(parser)` and `run(args) -> int`; its docstring
is its help. It gets `--json` for free, and may simply raise KilnError. One that sets a default for
`rest` is handed the words that it did not declare.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from kiln_core.base.errors import KilnError
from kiln_core.base.extras import missing_extra

COMMANDS = {
    "lab": "open JupyterLab on your own copy of the tutorials",
    "call": "call one tool in the sandbox",
    "check": "report what is broken, duplicated, stale or untested",
    "test": "run the saved tests, confined",
    "score": "score a dataset",
    "rollout": "run a model on many questions, or on the tasks of worlds",
    "serve": "serve tools or a world over MCP",
    "world": "import, export and check worlds",
}
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's encoding may not hold a result.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        args = _parse(words)
        status: int = args.run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except ModuleNotFoundError as error:
        return _fail(missing_extra(error), as_json="--json" in words)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (KilnError, OSError) as error:
        return _fail(str(error), as_json="--json" in words)
    return status


def print_json(value: object) -> None:
    """Print what `--json` asks for, with secrets masked."""
    import json

    from kiln_core.base.masking import masked

    print(json.dumps(masked(value), indent=2, default=str))


def printable(text: str) -> str:
    """Escape control codes, so that a project's files cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _fail(message: str, as_json: bool) -> int:
    from kiln_sandbox.secrets import mask

    print(f"kiln-nb: {mask(message)}", file=sys.stderr)
    if as_json:
        print_json({"error": message})
    return 1


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"kiln-nb {version('kiln-nb')}")
        parser.exit()


def _parse(words: list[str]) -> argparse.Namespace:
    name = words[0] if words else ""
    if name not in COMMANDS:
        overview = _overview()
        overview.parse_args(words)  # Prints the help or the version, or says what is wrong.
        overview.error("the command comes first")
    module = import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(
        f"kiln-nb {name}",
        description=module.__doc__,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        conflict_handler="resolve",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run_command=module.run)
    module.add_arguments(parser)
    try:  # Plain parsing loses an optional word that follows a flag.
        args, unknown = parser.parse_known_intermixed_args(words[1:])
    except TypeError:  # How argparse says that the command has commands of its own.
        args, unknown = parser.parse_known_args(words[1:])
    if unknown and "rest" not in args:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if unknown:
        args.rest = unknown
    return args


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kiln-nb",
        description="Write, run, test and serve an agent's tools, scorers and practice worlds.",
        epilog="`kiln-nb COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
