"""%kiln_project, %kiln_get and %kiln_grant."""

import os
from argparse import Namespace
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import line_magic, magics_class

from kiln_nb.magics.base import VARIABLE, KilnMagics, MagicParser, parsed_by
from kiln_nb.options import add_grant_flags, add_sandbox_flags, grants_from, limits_from

PROJECT = MagicParser("%kiln_project")
PROJECT.add_argument("folder", metavar="FOLDER", nargs="?", help="a folder or its project.kiln")
PROJECT.add_argument("--variable", metavar="NAME", help="a variable that holds the folder's path")
PROJECT.variable_advice = "Give the folder as --variable NAME."
add_sandbox_flags(PROJECT)

GET = MagicParser("%kiln_get")
GET.add_argument("name", metavar="NAME", help="a name, or the id of any version")

GRANT = MagicParser("%kiln_grant")
GRANT.add_argument("name", metavar="NAME", help="a tool, scorer, world or verifier")
GRANT.add_argument("--revoke", action="store_true", help="first take back all of its own grants")
add_grant_flags(GRANT)


@magics_class
class ProjectMagics(KilnMagics):
    @line_magic
    @parsed_by(PROJECT)
    def kiln_project(self, args: Namespace) -> None:
        """Open a Kiln project, or create it, and bind the names that are saved in it.

        Builtins and your own variables are never overwritten. The project itself is bound as
        `project`. The flags apply to every artifact, and replace those of an earlier
        %kiln_project. With no folder and no flags, it shows the open project.
        """
        from kiln_core import Project
        from kiln_nb import display

        session = self.session
        if args != PROJECT.parse_args([]):
            grants, limits = grants_from(args), limits_from(args)
            folder = _folder(args, session.shell.user_ns) or session.require_project().path
            before = session.project
            session.open(Project.open(folder, create=True, trust=args.trust), grants, limits)
            names = session.shell.user_ns
            if names.get("project", before) is before:
                names["project"] = session.project
        project = session.require_project()
        card = display.project_card(project, session.runner, *session.bind_saved())
        if unsaved := ", ".join(dict.fromkeys(text.label for text in session.unsaved.of(project))):
            card.warnings.append(f"Typed in a form and not saved: {unsaved}. `%kiln` offers it.")
        display.show(card)

    @line_magic
    @parsed_by(GET)
    def kiln_get(self, args: Namespace) -> Any:
        """Return an artifact as a callable, to bind as you like: `old = %kiln_get 123456789012`."""
        return self.session.bound(self.session.find(args.name))

    @line_magic
    @parsed_by(GRANT)
    def kiln_grant(self, args: Namespace) -> None:
        """Let one artifact do more, until the kernel stops. Grants are never saved."""
        from kiln_nb import display
        from kiln_nb.display.cards import spell_grants
        from kiln_nb.session.grants import check_usable

        session, grants = self.session, grants_from(args)
        artifact = session.find(args.name)
        check_usable(grants)
        if args.revoke:
            session.own_grants.revoke(artifact)
        session.own_grants.add(artifact, grants)
        granted = spell_grants(session.runner.grants_for(artifact)) or "nothing"
        display.show(
            display.CardBuilder(
                artifact.key, [(artifact.kind, "muted")], facts={"Granted": granted}
            )
        )


def _folder(args: Namespace, names: dict[str, Any]) -> str | None:
    """Return the folder that the line names, itself or through a variable."""
    if args.variable:
        if args.folder:
            raise UsageError("Give either a folder or --variable, and not both.")
        if not isinstance(path := names.get(args.variable), str | os.PathLike):
            raise UsageError(f"--variable: {args.variable} is not a variable that holds a path.")
        return os.fspath(path)
    folder: str | None = args.folder
    if folder and (found := VARIABLE.search(folder)) and not os.path.exists(folder):
        raise UsageError(
            f"No folder was made, since {found[0]} is not expanded here. {PROJECT.variable_advice}"
        )
    return folder
