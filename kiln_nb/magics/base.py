"""What every magic shares: its line is parsed as typed, and its flags are its `?` help."""

from __future__ import annotations

import argparse
import functools
import inspect
import keyword
import os
import re
import shlex
from argparse import Namespace
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import Magics, no_var_expand

from kiln_core.base.errors import KilnError
from kiln_core.base.extras import missing_extra
from kiln_nb.magics import cells
from kiln_nb.options import add_grant_flags, grants_from, names, positive

if TYPE_CHECKING:
    from kiln_core.authoring import Draft
    from kiln_core.store import Artifact
    from kiln_nb.session import Session

# The commas in the values of these flags may have a space after them.
LIST_FLAGS = {"--uses", "--with", "--env", "--scores", "--ends", "--only", "--tools", "--expect"}
VARIABLE = re.compile(r"\$(\w+)|\$?\{(\w+)\}")


class KilnMagics(Magics):
    @property
    def session(self) -> Session:
        from kiln_nb.session import Session

        assert self.shell is not None
        return Session.of(self.shell)

    def typed(self, cell: str) -> tuple[str, int]:
        assert self.shell is not None
        return cells.typed(self.shell, cell)

    def define(
        self, kind: str, draft: Callable[..., Draft[Any]], args: Namespace, cell: str, **own: Any
    ) -> None:
        """Run an artifact's cell: draft it under its grants, bind it, perhaps save it."""
        session, (code, first_line) = self.session, self.typed(cell)
        if not args.name.isidentifier() or keyword.iskeyword(args.name):
            raise UsageError(f"{args.name!r} cannot be a Python name. Try one like word_count.")
        if args.replace and not args.save:
            raise UsageError("--replace only means something with --save.")
        base, over = self._edited(kind, args.base) if args.base else (None, None)
        if "uses" in args:
            own |= {"uses": args.uses, "reuse": args.reuse}
        with session.own_grants.on_trial(kind, args.name, grants_from(args)):
            made = draft(
                session.runner,
                args.name,
                code,
                timeout=args.timeout,
                files=_paths(args.files, base),
                base=base,
                first_line=first_line,
                outside=session.shell.user_ns,
                **own,
            )
        session.define(made.artifact, args.save, args.replace, made.warnings, over=over)

    def _edited(self, kind: str, ids: str) -> tuple[Any, list[Any] | None]:
        """Return what `--from` names, merged if it names several, and those yet to be merged."""
        versions: list[Any] = [self.session.find_saved(id, kind) for id in ids.split(",")]
        if not all(versions):
            raise UsageError(
                f"--from: the open project has no {kind} {ids}. Open its project, or remove "
                "--from to go by the code alone."
            )
        if len(versions) == 1:
            return versions[0], None
        merged = self.session.require_project().collection(kind).merge(versions)
        base = (
            merged.artifact.own_copy(code=versions[0].code) if merged.conflicts else merged.artifact
        )
        return base, None if all(version.is_archived for version in versions) else versions


def _paths(given: list[str], base: Artifact | None) -> list[str]:
    """Split the values of --with at their commas, unless a comma is part of a file's name."""
    carried = [f"{name}/" for name in base.files] if base else []

    def is_one_path(text: str) -> bool:
        return os.path.exists(text) or any(name.startswith(f"{text}/") for name in carried)

    return [path for text in given for path in ([text] if is_one_path(text) else names(text))]


class MagicParser(argparse.ArgumentParser):
    """The parser of a magic's line. `prog` is the magic as typed, such as "%%kiln_tool"."""

    def __init__(self, prog: str) -> None:
        formatter = functools.partial(argparse.HelpFormatter, width=88)
        super().__init__(prog, add_help=False, allow_abbrev=False, formatter_class=formatter)
        runner = "run_cell_magic" if prog.startswith("%%") else "run_line_magic"
        self.variable_advice = f"Type the value, or give an f-string to get_ipython().{runner}."

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. `{self.prog}?` lists the flags.")

    def split(self, line: str) -> list[str]:
        """Split a line into words. Quotes group, ` # ` starts a comment, and backslashes stay."""
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        words: list[str] = []
        try:
            while not line[lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
                if (word := lexer.get_token()) is None:
                    break
                is_in_list = len(words) > 1 and words[-2] in LIST_FLAGS and words[-1].endswith(",")
                if is_in_list and not word.startswith("-"):
                    words[-1] += word
                else:
                    words.append(word)
        except ValueError:
            self.error("A quotation mark is not closed")
        return words


def _refuse_variables(parser: MagicParser, line: str, names: Container[str]) -> None:
    """Refuse `$name` and `{name}`, which other magics expand and ours would take literally."""
    unquoted = re.sub(r"""\"[^"]*"|'[^']*'|(^|\s)#.*""", " ", line)
    for found in VARIABLE.finditer(unquoted):
        if (name := found[1] or found[2]) in names:
            raise UsageError(
                f"{parser.prog} reads its line as typed, so {found[0]} is not the value of {name}. "
                f"{parser.variable_advice} If you mean that very text, put it in quotes."
            )


def parsed_by(parser: MagicParser, *, rest: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Hand a magic its parsed line, unexpanded. With `rest`, unknown words go to `args.rest`."""

    def decorate(method: Callable[..., Any]) -> Any:
        @functools.wraps(method)
        def magic(self: Magics, line: str, *cell: str) -> Any:
            words = parser.split(line)
            _refuse_variables(parser, line, self.shell.user_ns if self.shell else {})
            if rest:
                args, unknown = parser.parse_known_args(words)
                args.rest = unknown
            else:
                args = parser.parse_args(words)
            try:
                return method(self, args, *cell)
            except ModuleNotFoundError as error:
                raise KilnError(missing_extra(error)) from None
            except OSError as error:
                raise KilnError(str(error)) from None

        magic.__doc__ = f"{inspect.getdoc(method)}\n\n{parser.format_help()}"
        return no_var_expand(magic)

    return decorate


def artifact_parser(prog: str, *, uses: bool = True) -> MagicParser:
    """Make a parser with the flags of every artifact's cell. `uses` adds --uses and --reuse."""
    parser = MagicParser(prog)
    add = parser.add_argument
    add("name", metavar="NAME", help="the name to bind in the notebook")
    add("--save", action="store_true", help="save it in the open project, as a new version")
    add(
        "--replace",
        action="store_true",
        help="with --save: supersede someone else's version, or make an archived one current",
    )
    add("--timeout", type=positive, metavar="SECONDS", help="the time limit of one call")
    add(
        "--with",
        dest="files",
        action="append",
        default=[],
        metavar="PATH",
        help="a data file or folder to carry; modules that the code imports need no flag",
    )
    if uses:
        add(
            "--uses",
            type=names,
            action="extend",
            default=[],
            metavar="A,B",
            help="the tools that it may call through `from kiln import tools`",
        )
        add("--reuse", action="store_true", help="run the top level once, and serve many calls")
    add(
        "--from",
        dest="base",
        metavar="ID",
        help="the saved version that this edits, whose details it keeps; or A,B to merge two "
        "(see %%kiln_edit)",
    )
    add_grant_flags(parser)
    return parser
