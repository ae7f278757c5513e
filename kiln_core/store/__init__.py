"""A Kiln project on disk: tools, scorers, worlds and verifiers, and the records around them.

Models validate (`record`, `artifact`, `kinds`), `index` caches what `reading` reads, `lookup` finds
versions, `collection` saves them, and `disk` writes atomically. No artifact's code runs here.
"""

from kiln_core.store import by_path
from kiln_core.store.artifact import Artifact, Origin, use_storage
from kiln_core.store.collection import Collection
from kiln_core.store.errors import (
    Ambiguous,
    Conflict,
    InvalidArtifact,
    LoadError,
    NotFound,
    Problem,
    SaveError,
    StoreError,
)
from kiln_core.store.kiln_tasks import Eval, KilnTask, TaskRun
from kiln_core.store.kinds import CodeScorer, CodeTool, Verifier, World
from kiln_core.store.names import score_key, to_kiln_name
from kiln_core.store.project import Project
from kiln_core.store.score_types import SCORE_RANGES, ScoreType
from kiln_core.store.servers import ToolServer
from kiln_core.store.versions import SaveResult

use_storage(by_path)

__all__ = [
    "SCORE_RANGES",
    "Ambiguous",
    "Artifact",
    "CodeScorer",
    "CodeTool",
    "Collection",
    "Conflict",
    "Eval",
    "InvalidArtifact",
    "KilnTask",
    "LoadError",
    "NotFound",
    "Origin",
    "Problem",
    "Project",
    "SaveError",
    "SaveResult",
    "ScoreType",
    "StoreError",
    "TaskRun",
    "ToolServer",
    "Verifier",
    "World",
    "score_key",
    "to_kiln_name",
]
