"""Running scorers: on one output, or on every row of a dataset.

Names load on first use, because the sandbox imports `driver` from here and must stay light.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.scoring.dataset import score_rows as score_rows
    from kiln_core.scoring.single import ScoreResult as ScoreResult
    from kiln_core.scoring.single import score as score
    from kiln_core.scoring.sources import DataError as DataError

_HOMES = {
    "DataError": "sources",
    "ScoreResult": "single",
    "score": "single",
    "score_rows": "dataset",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
