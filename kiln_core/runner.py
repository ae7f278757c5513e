"""The public facade: an engine with every tool source, and with scoring, reports and Ray."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from kiln_core.base.errors import KilnError
from kiln_core.calls.catalog import Catalog
from kiln_core.calls.engine import MOST_CALLS, Engine
from kiln_core.calls.tool_sources import LazySource
from kiln_core.store import CodeScorer, Project
from kiln_sandbox import Grants, Limits, Sandbox

if TYPE_CHECKING:
    from kiln_core.llm.llm_tools import ModelSource
    from kiln_core.mcp.servers import McpSource
    from kiln_core.report import Report
    from kiln_core.scoring import ScoreResult
    from kiln_core.scoring.options import ScoreOptions


class FullCatalog(Catalog):
    """A catalog whose tool sources are models and MCP servers."""

    def __init__(self, engine: Engine) -> None:
        self._servers = LazySource(partial(_mcp_source, engine))
        models = LazySource(partial(_model_source, engine))
        super().__init__(engine.project, {"model": models, "mcp": self._servers})

    @property
    def servers(self) -> McpSource:
        """The MCP servers, which can be added, listed and removed here."""
        return self._servers.get()


def _mcp_source(engine: Engine) -> McpSource:
    from kiln_core.mcp.servers import McpSource

    return McpSource(engine)


def _model_source(engine: Engine) -> ModelSource:
    from kiln_core.llm.llm_tools import ModelSource

    return ModelSource(engine)


class Runner(Engine):
    """A runner calls tools and scorers in the sandbox. It is safe to use from many threads.

    At most `max_calls` tool calls run at once; nested ones are extra. `confined=False` takes the
    portable path even where the system could confine. A `sandbox` that is given has made that
    choice already, and is closed with the runner.
    """

    catalog: FullCatalog

    def __init__(
        self,
        project: Project | None = None,
        grants: Grants | None = None,
        limits: Limits | None = None,
        *,
        trust: bool = False,
        confined: bool | None = None,
        max_calls: int = MOST_CALLS,
        sandbox: Sandbox | None = None,
    ) -> None:
        if project is not None and not isinstance(project, Project):
            raise KilnError(f"Runner takes a Project, as from Project.open({project!r}).")
        super().__init__(
            sandbox or Sandbox(confined),
            FullCatalog,
            project,
            grants or Grants(),
            limits or Limits(),
            trust=trust,
            max_calls=max_calls,
        )

    def score(self, scorer: CodeScorer | str, **arguments: Any) -> ScoreResult:
        """Score one `output` or `trace`, with optional `task_input` and `reference_data`."""
        from kiln_core.scoring import score

        return score(self, scorer, **arguments)

    async def ascore(self, scorer: CodeScorer | str, **arguments: Any) -> ScoreResult:
        """Await `score`. Cancelling the task stops the call."""
        return await self._in_thread(partial(self.score, scorer, **arguments))

    def score_rows(
        self,
        scorers: Any,
        rows: Any,
        *,
        ray: str | bool | None = None,
        **options: Unpack[ScoreOptions],
    ) -> Report:
        """Score a frame, a file or an iterable of dicts, with the options of `scoring.score_rows`.

        `ray` scores on Ray: at this address, or with True on the cluster that this program has
        joined, or else on one started here for the run.
        """
        from kiln_core.authoring.stale_files import stale_file_warnings
        from kiln_core.cluster import executor_for
        from kiln_core.report import Report
        from kiln_core.scoring import score_rows

        scored = score_rows(self, scorers, rows, executor=executor_for(ray), **options)
        scored.cautions += stale_file_warnings(self.project, scored.scorers.values())
        return Report(scored)
