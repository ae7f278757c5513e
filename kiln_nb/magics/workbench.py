"""%kiln, which shows the workbench."""

from argparse import Namespace

from IPython.core.magic import line_magic, magics_class

from kiln_nb.magics.base import KilnMagics, MagicParser, parsed_by

WORKBENCH = MagicParser("%kiln")
WORKBENCH.add_argument("name", metavar="NAME", nargs="?", help="go straight to this one's page")


@magics_class
class WorkbenchMagics(KilnMagics):
    @line_magic
    @parsed_by(WORKBENCH)
    def kiln(self, args: Namespace) -> None:
        """Show the workbench: browse the project, and make, run and test its parts in forms."""
        from kiln_nb import widgets
        from kiln_nb.widgets.displayed import display_in_cell

        form = widgets.detail_page(args.name) if args.name else widgets.workbench()
        display_in_cell(form)
