"""%kiln_edit and %kiln_update, which make new versions of saved artifacts."""

from argparse import Namespace

from IPython.core.magic import line_magic, magics_class

from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted
from kiln_nb.magics.base import KilnMagics, MagicParser, parsed_by

EDIT = MagicParser("%kiln_edit")
EDIT.add_argument("name", metavar="NAME", help="a name, or the id of any version")

UPDATE = MagicParser("%kiln_update")
UPDATE.add_argument("name", metavar="NAME", nargs="?", help="default: everything")


@magics_class
class EditMagics(KilnMagics):
    @line_magic
    @parsed_by(EDIT)
    def kiln_edit(self, args: Namespace) -> None:
        """Put a saved artifact into a new cell. None of its code runs.

        The cell keeps its schema, descriptions, allowlist and timeout, so running it unedited
        writes nothing. If a git merge has left the name two current versions, the cell holds both
        edits, merged from the version that they began with, and running it saves that.
        """
        from kiln_nb import display

        session = self.session
        try:
            session.edit(session.find_saved(args.name) or session.find(args.name))
        except KilnError as error:
            if not (versions := session.diverged(error)):
                raise
            cell, conflicts = session.merge_cell(versions)
            session.new_cell(cell)
            authors = " and ".join(f"{each.id}, by {each.created_by}" for each in versions)
            notes = [f"The new cell merges the versions {authors}. Run it to save the merge."]
            display.show(display.CardBuilder(versions[0].key, notes=notes, warnings=conflicts))

    @line_magic
    @parsed_by(UPDATE)
    def kiln_update(self, args: Namespace) -> None:
        """Save anew whatever carries an outdated file, or calls a superseded version of a tool.

        Each gets a new version, with its tests, and so do their own callers.
        """
        from kiln_core.authoring import update_callers, update_files
        from kiln_core.views.markup import clip
        from kiln_nb import display
        from kiln_nb.display.card_builder import CardSection

        runner = self.session.runner
        self.session.require_project()
        has_callers = args.name is None or self.session.find(args.name).kind == "tool"
        renewed = update_files(runner, args.name)
        moved = update_callers(runner, args.name) if has_callers else []
        counts = [counted(len(renewed), "artifact")] if renewed else []
        counts += [counted(len(moved), "caller")] if moved else []
        title = f"Updated {' and '.join(counts)}" if counts else "Every caller is up to date"
        notes = [result.message for result in (*renewed, *moved)]
        changes = [
            CardSection(each.artifact.key, clip(each.diff), "diff", True) for each in renewed
        ]
        display.show(display.CardBuilder(title, notes=notes, blocks=changes))
