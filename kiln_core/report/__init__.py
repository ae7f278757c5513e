"""Reports on scored rows: how good the scores are, and whether to believe them.

`Report` is the front door. Each `Analysis` describes itself in the blocks of `kiln_core.views`.
SciPy and pandas load on first use.
"""

from kiln_core.report.analysis import Analysis
from kiln_core.report.cell_values import ReportError
from kiln_core.report.report import Report
from kiln_core.report.review import Review, Selection
from kiln_core.report.rows import Row, RowList

__all__ = ["Analysis", "Report", "ReportError", "Review", "Row", "RowList", "Selection"]
