"""%%kiln_scorer."""

from argparse import ArgumentTypeError, Namespace

from IPython.core.magic import cell_magic, magics_class

from kiln_nb.magics.base import KilnMagics, artifact_parser, parsed_by
from kiln_nb.options import names


def scores(text: str) -> dict[str, str]:
    pairs = [entry.partition(":") for entry in names(text)]
    parsed = {name.strip(): type.strip() or "pass_fail" for name, _, type in pairs}
    if len(parsed) < len(pairs):
        raise ArgumentTypeError(f"{text!r} names a score twice")
    return parsed


SCORER = artifact_parser("%%kiln_scorer")
SCORER.add_argument(
    "--scores",
    type=scores,
    metavar="NAME:TYPE,...",
    help="types are pass_fail (0 to 1), pass_fail_critical (-1 to 1), five_star (1 to 5), "
    "number and label",
)
SCORER.add_argument("--task", metavar="NAME", help="the Kiln task to save it in")
SCORER.add_argument("--eval", metavar="NAME", help="the eval to save it in, whose scores it takes")


@magics_class
class ScorerMagics(KilnMagics):
    @cell_magic
    @parsed_by(SCORER)
    def kiln_scorer(self, args: Namespace, cell: str) -> None:
        """Make a scorer from the cell's `score` function, and bind NAME to it.

        `score` declares any of output, trace, task_input and reference_data, and returns a dict
        of scores. With no --scores it has its eval's, or one pass/fail score called NAME.
        NAME(...) scores one output, and NAME.score_rows(...) a dataset. --save makes the task
        and the eval if they are missing.
        """
        from kiln_core.authoring import draft_scorer

        options = {"scores": args.scores, "task": args.task, "eval": args.eval}
        self.define("scorer", draft_scorer, args, cell, **options)
