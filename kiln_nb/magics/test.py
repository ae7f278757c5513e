"""%%kiln_test, %kiln_test and %kiln_to_test."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from typing import Any

from IPython.core.magic import line_cell_magic, line_magic, magics_class

from kiln_core.testing.plugin.folders import offer_kiln
from kiln_nb.magics.base import KilnMagics, MagicParser, parsed_by


class _TestParser(MagicParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # NAME comes first or not at all. Elsewhere, it could not be told from the value of a -k.
        has_name = bool(args) and not args[0].startswith("-")
        return super().parse_known_args(
            args[1:] if has_name else args, Namespace(name=args[0] if has_name else None)
        )


def _expected(text: str) -> dict[str, float | str | None] | float | str:
    if "=" not in text:
        return _score(text)
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(key.strip() and value.strip() for key, _, value in pairs):
        raise ArgumentTypeError(f"expected scores such as exact=1,topic=maths, not {text!r}")
    return {key.strip(): None if value == "None" else _score(value) for key, _, value in pairs}


def _score(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip()


_test = _TestParser("%%kiln_test")
_test.usage = "%(prog)s NAME [--save] [--file NAME] [--replace] [--junit FILE] [pytest's arguments]"
_test.add_argument("--save", action="store_true", help="save the cell beside the saved artifact")
_test.add_argument("--file", metavar="NAME", help="with --save: the file, if not the default one")
_test.add_argument("--replace", action="store_true", help="with --save: let it remove saved tests")
_test.add_argument("--junit", metavar="FILE", help="for saved tests: write JUnit XML")

_keep = MagicParser("%kiln_to_test")
_keep.add_argument("variable", metavar="NAME", help="a tool, scorer, result, report or episode")
_keep.add_argument("--call", type=int, metavar="N", help="of a conversation or a rollout's row")
_keep.add_argument("--row", type=int, metavar="N", help="the row of a report")
_keep.add_argument("--expect", type=_expected, metavar="KEY=N", help="the row's right scores")
_keep.add_argument("--scorer", metavar="NAME", help="the scorer, if the report has several")
_keep.add_argument("--name", metavar="NAME", help="the name of the test")
_keep.add_argument("--save", action="store_true", help="add it to a saved file, not a new cell")
_keep.add_argument("--file", metavar="NAME", help="with --save: the file, if not test_recorded.py")


@magics_class
class TestMagics(KilnMagics):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        offer_kiln()  # A plain %%ipytest cell runs its imports before pytest loads our plugin.

    @line_cell_magic
    @parsed_by(_test, rest=True)
    def kiln_test(self, args: Namespace, cell: str | None = None) -> None:
        """Test a tool, scorer, world or verifier with pytest. A failure fails the cell.

        %%kiln_test NAME runs the cell's tests, in which `import tool` (or scorer, world or
        verifier) gives that artifact. The fixtures are kiln_tools (stubs), kiln_run (a call in
        the sandbox), kiln_call (a call in this process) and kiln_episode.

        %kiln_test NAME runs its saved tests, confined, and %kiln_test those of the whole project.
        """
        from kiln_nb.magics import running_tests

        if (args.file or args.replace) and not args.save:
            _test.error("--file and --replace go with --save")
        if cell is None:
            if args.save:
                _test.error("--save needs a cell of tests, under %%kiln_test NAME")
            running_tests.run_saved(self.session, args.name, args.rest, args.junit)
            return
        if args.name is None:
            _test.error("Name what to test first, as in %%kiln_test NAME")
        if args.junit:
            _test.error("--junit is for saved tests, as in %kiln_test NAME --junit FILE")
        saving = {"save": args.save, "file": args.file, "replace": args.replace}
        running_tests.run_cell(self.session, args.name, *self.typed(cell), args.rest, **saving)

    @line_magic
    @parsed_by(_keep)
    def kiln_to_test(self, args: Namespace) -> None:
        """Turn something that has run into a test, with the replies it got as stubs.

        NAME is a tool or scorer (for its last call), or a variable that holds a call's result,
        an episode or a report. `%kiln_to_test report --row 7 --expect exact=1` gives a row the
        score that it should have had, and `%kiln_to_test said --call 2` keeps a call that a model
        made in `said = tool.ask(...)`.
        """
        from kiln_nb.magics.keeping_tests import keep

        if args.file and not args.save:
            _keep.error("--file goes with --save")
        options = {
            name: getattr(args, name) for name in ("row", "call", "scorer", "name", "save", "file")
        }
        keep(self.session, args.variable, expected=args.expect, **options)
