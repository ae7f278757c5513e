"""Reports on scored rows: how good the scores are, and whether to believe them.

`Report` is the front door. Each analysis is a `View` that describes itself in blocks, which are
laid out as HTML or plain text in one place. SciPy, Matplotlib and pandas load on first use.
"""

from kiln_core.report.blocks import View
from kiln_core.report.report import Report
from kiln_core.report.rows import Row, RowList
from kiln_core.report.values import ReportError

__all__ = ["Report", "ReportError", "Row", "RowList", "View"]
