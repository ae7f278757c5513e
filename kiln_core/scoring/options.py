"""The options of `Runner.score_rows`, for type checkers. `dataset.score_rows` explains them."""

import os
from collections.abc import Mapping
from typing import TypedDict

from kiln_core.batch.progress import OnProgress
from kiln_sandbox import Cancel


class FileOptions(TypedDict, total=False):
    """How a file of rows was saved."""

    separator: str | None
    encoding: str | None
    quoting: bool | None
    skip_rows: int | None
    skip_footer: int | None
    skip_units: int | None
    sheet: str | None


class ScoreOptions(FileOptions, total=False):
    columns: Mapping[str, str | None] | None
    reuse: bool | None
    cache: bool
    workers: int | None
    out: str | os.PathLike[str] | None
    overwrite: bool
    resume_anyway: bool
    save_runs: bool
    progress: bool | OnProgress
    cancel: Cancel | None
