"""Run scorers on one output, or on every row of a dataset.

Names load on first use, so that importing one part stays quick.
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.rows.table import DataError as DataError
    from kiln_core.scoring.dataset import score_rows as score_rows
    from kiln_core.scoring.single import ScoreResult as ScoreResult
    from kiln_core.scoring.single import score as score

__all__, __getattr__ = exports(
    __name__,
    {
        ".dataset": "score_rows",
        ".single": "ScoreResult score",
        "kiln_core.rows.table": "DataError",
    },
)
