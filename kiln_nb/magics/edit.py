from argparse import Namespace

from IPython.core.magic import line_magic, magics_class

from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted
from kiln_nb.magics.base import KilnMagics, MagicParser, parsed_by

EDIT = MagicParser("%kiln_edit")
EDIT.add_argument("name", metavar="NAME", help="a name, or the id of any version")

UPDATE = MagicParser("%kiln_update")
UPDATE.add_argument("name", metavar="TOOL", nargs="?", help="default: every tool")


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
            display.show(display.View(versions[0].key, notes=notes, warnings=conflicts))

    @line_magic
    @parsed_by(UPDATE)
    def kiln_update(self, args: Namespace) -> None:
        """Move whatever calls a superseded version of TOOL on to its current version.

        Each caller gets a new version, with its tests, and so do their own callers.
        """
        from kiln_core.authoring import update_callers
        from kiln_nb import display

        results = update_callers(self.session.runner, args.name)
        title = f"Updated {counted(len(results), 'caller')}"
        notes = [result.message for result in results]
        display.show(display.View(title if results else "Every caller is up to date", notes=notes))
