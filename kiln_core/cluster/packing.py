"""Pack all that a job needs of its runner, for a machine that shares no disk with this one."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.batch.job import Job, reachable
from kiln_core.batch.scheduler import Work
from kiln_core.calls.allowed import AllowedTools
from kiln_core.calls.catalog import Catalog
from kiln_core.calls.engine import Engine
from kiln_core.calls.permissions import Permissions
from kiln_core.cluster.errors import ClusterError
from kiln_core.cluster.variables import environment
from kiln_core.llm.providers import variables_in_use
from kiln_core.store import Artifact, CodeScorer, CodeTool, Project
from kiln_core.store.tool_ids import ToolKind, parse_tool_id
from kiln_sandbox import Grants, Limits, Sandbox
from kiln_sandbox.secrets import remember


@dataclass(repr=False)
class PackedSecrets:
    """A job's secrets. They go with each task, since Ray may spill its object store to disk."""

    variables: dict[str, str | None]
    sources: dict[ToolKind, Any]
    """What each tool source packed."""


@dataclass(repr=False)
class PackedJob:
    """A job with the grants, drafts and project files that it needs. It holds no secret."""

    job: Job
    make_catalog: Callable[[Engine], Catalog]
    grants: Grants
    limits: Limits
    permissions: Permissions
    trusted: bool
    confined: bool | None
    drafts: dict[str, CodeTool]
    #: The project's folder here, and those of its files that the job's calls would read.
    home: Path | None
    files: dict[str, bytes]

    @contextmanager
    def unpacked(
        self, sandbox: Sandbox, secrets: PackedSecrets, folder: str | None
    ) -> Iterator[Work]:
        """Open the job on an engine that is set up like the one that was packed."""
        with ExitStack() as stack:
            stack.enter_context(environment(secrets.variables))
            project = None
            if self.home:
                copy = stack.enter_context(tempfile.TemporaryDirectory("", "kiln-project-", folder))
                project = self._copy_project(self.home, Path(copy).resolve())
            engine = Engine(
                sandbox,
                self.make_catalog,
                project,
                self.grants,
                self.limits,
                trust=self.trusted,
                permissions=self.permissions,
            )
            stack.callback(engine.release)
            engine.catalog.drafts.update(self.drafts)
            for kind, packed in secrets.sources.items():
                engine.catalog.sources[kind].get().unpack(packed)
            yield stack.enter_context(self.job.open(engine))

    def _copy_project(self, home: Path, copy: Path) -> Project:
        for name, content in self.files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(content)
        for artifact in self.job.artifacts:
            if artifact.path and artifact.path.is_relative_to(home):
                artifact.path = copy / artifact.path.relative_to(home)
        return Project.open(copy)


def pack(runner: Engine, job: Job) -> tuple[PackedJob, PackedSecrets]:
    artifacts = reachable(runner, job.artifacts)
    tool_ids = [id for artifact in artifacts for id in _tool_ids(runner, artifact)]
    granted = {*runner.grants.env, *(n for each in artifacts for n in runner.grants_for(each).env)}
    for name in granted:  # No sandbox starts here, which is what usually learns to mask them.
        remember(name, os.environ.get(name, ""))
    names = {*granted, *job.variables}
    by_kind: dict[ToolKind, list[str]] = {}
    for tool_id in tool_ids:
        by_kind.setdefault(parse_tool_id(tool_id).kind, []).append(tool_id)
    if "model" in by_kind:
        names.update(variables_in_use())
    sources = runner.catalog.sources
    secrets = PackedSecrets(
        {name: os.environ.get(name) for name in names},
        {kind: sources[kind].get().pack(ids) for kind, ids in by_kind.items() if kind in sources},
    )
    project = runner.project
    packed_job = PackedJob(
        job,
        runner.make_catalog,
        runner.grants,
        runner.limits,
        runner.permissions,
        runner.trusted,
        # A worker must confine if this machine does, and also confines if only it can.
        False if runner.sandbox.highest_level == "portable" else runner.confined or None,
        {key: draft for key, draft in runner.catalog.drafts.items() if draft in artifacts},
        project.folder if project else None,
        _files(runner, project, artifacts, tool_ids) if project else {},
    )
    return packed_job, secrets


def _tool_ids(runner: Engine, artifact: Artifact) -> list[str]:
    catalog = runner.catalog
    for tool in AllowedTools(catalog, artifact).declarations():
        if tool["name"] in catalog.provided:
            raise ClusterError(
                f"{artifact.key} uses {tool['name']}, which an episode in this process answers, "
                "and that cannot move to Ray. Close the episode, or leave out ray=."
            )
    ids = list(artifact.tool_allowlist)
    for name in artifact.uses:
        with suppress(KilnError):  # The call itself will say so, as it does here.
            if not catalog.code_tool(name):
                ids += catalog.pin(artifact.model_copy(update={"uses": (name,)})).tool_allowlist
    return ids


def _files(
    runner: Engine, project: Project, artifacts: list[Artifact], tool_ids: list[str]
) -> dict[str, bytes]:
    successors = [new for artifact in artifacts for _, new in runner.catalog.stale(artifact)]
    tools = list(map(parse_tool_id, tool_ids))
    servers = (project.servers.by_id(tool.owner) for tool in tools if tool.kind in ("mcp", "task"))
    paths = [project.path, *(server.path for server in servers if server and server.path)]
    if any(tool.kind == "rag" for tool in tools):
        paths += project.folder.glob("rag_configs/*/rag_config.kiln")
    contents: dict[Path, bytes] = {}
    for artifact in [*artifacts, *successors]:
        if isinstance(artifact, CodeTool) and artifact.folder:
            contents |= {
                artifact.folder / name: data for name, data in artifact.folder_contents().items()
            }
        elif isinstance(artifact, CodeScorer) and artifact.path:
            paths.append(artifact.path.parents[2] / "eval.kiln")  # What a judge is told.
    contents |= {path: path.read_bytes() for path in paths if path.is_file()}
    return {
        path.relative_to(project.folder).as_posix(): data
        for path, data in contents.items()
        if path.is_relative_to(project.folder)
    }
