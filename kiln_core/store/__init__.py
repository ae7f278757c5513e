"""A Kiln project on disk: tools, scorers, worlds and verifiers, and the records around them.

Models validate (record, artifact, kinds), `index` reads and caches, `disk` writes atomically, and
`collection` applies the rules of versions. Nothing here runs an artifact's code.
"""

from kiln_core.store.artifact import Artifact, Origin
from kiln_core.store.collection import Collection, Problem
from kiln_core.store.errors import (
    Ambiguous,
    Conflict,
    InvalidArtifact,
    LoadError,
    NotFound,
    SaveError,
    StoreError,
)
from kiln_core.store.kinds import SCORE_RANGES, CodeScorer, CodeTool, ScoreType, Verifier, World
from kiln_core.store.names import CODE_TOOL_PREFIX, score_key, to_kiln_name
from kiln_core.store.project import Project
from kiln_core.store.servers import ToolServer
from kiln_core.store.tasks import Eval, Task, TaskRun
from kiln_core.store.versions import SaveResult

__all__ = [
    "CODE_TOOL_PREFIX",
    "SCORE_RANGES",
    "Ambiguous",
    "Artifact",
    "CodeScorer",
    "CodeTool",
    "Collection",
    "Conflict",
    "Eval",
    "InvalidArtifact",
    "LoadError",
    "NotFound",
    "Origin",
    "Problem",
    "Project",
    "SaveError",
    "SaveResult",
    "ScoreType",
    "StoreError",
    "Task",
    "TaskRun",
    "ToolServer",
    "Verifier",
    "World",
    "score_key",
    "to_kiln_name",
]
