"""Call artifacts in the sandbox, with their grants and the tools that they may use."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from typing import Any, Self, TypeVar

from kiln_core.base.errors import KilnError, NotTrusted
from kiln_core.base.integers import with_integers
from kiln_core.base.json_schema import argument_problem, as_json
from kiln_core.calls.caller import Caller, Stubs
from kiln_core.calls.catalog import Catalog
from kiln_core.calls.permissions import Permissions
from kiln_core.calls.results import CallResult
from kiln_core.calls.reuse import IdleProcesses, owner_of
from kiln_core.calls.stateless import doubt_about
from kiln_core.calls.unmet import missing_grants, with_missing_packages
from kiln_core.store import Artifact, CodeTool, NotFound, Project
from kiln_core.store.carried import CarriedFiles
from kiln_sandbox import Cancel, Failure, Grants, Limits, Process, Program, Sandbox
from kiln_sandbox.inside.result_text import BadResult
from kiln_sandbox.levels import Confinement
from kiln_sandbox.outcome import CANCELLED, StartFailed
from kiln_sandbox.pool import wants_new_interpreters
from kiln_sandbox.printed import OnPrint
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.secrets import mask
from kiln_sandbox.series import Series

MOST_CALLS = 64
T = TypeVar("T")
Arguments = dict[str, Any]


@lru_cache(maxsize=1024)
def _program(
    code: str, files: CarriedFiles, kind: str, key: str, first_line: int, driver: str
) -> Program:
    imports = [driver] if driver else []
    helpers = (files[name] for name in files if name.endswith(".py"))
    if "pydantic" in code or any(b"pydantic" in source for source in helpers):
        imports.append("kiln_core.guest.warm_pydantic")
    return Program(code, f"<{kind} {key}>", kind, first_line, imports, files=files)


def program_of(artifact: Artifact, entry: str = "") -> Program:
    driver, first_line = entry.rpartition(":")[0], artifact.origin.first_line
    files = artifact.carried
    return _program(artifact.code, files, artifact.kind, artifact.key, first_line, driver)


def is_stateless(artifact: Artifact, entry: str) -> bool:
    """Tell whether a new namespace is as clean a start for this artifact as a new process is."""
    is_plain_entry = entry.rpartition(":")[0] in ("", "kiln_core.guest.scorer_entry")
    return is_plain_entry and not artifact.carried and doubt_about(artifact.code) is None


class Engine:
    """An engine runs artifacts in a sandbox, and is safe to use from many threads.

    Users get one as a `Runner`. `make_catalog` hands in the tool sources; it must be picklable,
    because another machine builds its own engine from it.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        make_catalog: Callable[["Engine"], Catalog],
        project: Project | None,
        grants: Grants,
        limits: Limits,
        *,
        trust: bool = False,
        max_calls: int = MOST_CALLS,
        permissions: Permissions | None = None,
    ) -> None:
        self.sandbox = sandbox
        self.project = project
        self.grants = grants
        self.limits = limits
        self.make_catalog = make_catalog
        self.catalog = make_catalog(self)
        self.permissions = permissions or Permissions()
        self._trust = trust
        self._max_calls = max_calls
        self._turns = threading.Semaphore(max_calls)
        self._reuse = IdleProcesses(sandbox)
        self._stateless = IdleProcesses(sandbox, anew=True)
        self._told_of_needs: set[str] = set()
        if project:
            weakref.finalize(self, project.subscribe(self.permissions.note))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End every call, process and connection. A later call starts them again."""
        try:
            self.sandbox.close()
        finally:
            self.catalog.close()

    def release(self) -> None:
        """End this engine's kept processes and connections, and leave its sandbox warm."""
        self._reuse.close()
        self._stateless.close()
        self.catalog.close()

    def end_reused(self) -> None:
        """End the processes that `reuse` has kept, so that their top levels run again."""
        self._reuse.close()

    @cached_property
    def confinement(self) -> Confinement:
        """What the sandbox's self-test has seen to hold. The first read of this runs the test."""
        return self.sandbox.confinement(self.grants, self.limits)

    @property
    def confined(self) -> bool:
        return self.confinement.confined

    @property
    def trusted(self) -> bool:
        return self._trust or bool(self.project and self.project.trust)

    @property
    def enforced(self) -> str:
        """Say in plain words what the sandbox holds code to on this system."""
        if self.confined or self.trusted:
            return str(self.confinement)
        return f"{self.confinement} Code from the project's files waits for --trust."

    def grant(self, artifact: Artifact, grants: Grants) -> None:
        """Set what this artifact alone may reach, and later versions of it that are typed here."""
        self.permissions.grant(artifact, grants)

    def grants_for(self, artifact: Artifact) -> Grants:
        own = self.permissions.granted(artifact)
        return self.grants | own if own else self.grants

    def find_tool(self, name: str) -> CodeTool:
        """Find the draft of that name, or else the project's current version."""
        if tool := self.catalog.code_tool(name):
            return tool
        if self.project is None:
            raise NotFound.among("tool", name, list(self.catalog.drafts))
        return self.project.tools[name]

    def call(
        self,
        tool: CodeTool | str,
        arguments: Mapping[str, Any] | None = None,
        *,
        reuse: bool | None = None,
        stubs: Stubs | None = None,
        cancel: Cancel | None = None,
        on_print: OnPrint | None = None,
    ) -> CallResult:
        """Check the arguments against the tool's schema and run it. Failures are not raised.

        `on_print(stream, text)` is given what it and its nested tools print, masked, as they run.
        """
        tool = self.find_tool(tool) if isinstance(tool, str) else tool
        if not isinstance(tool, CodeTool):
            raise KilnError(f"call takes a CodeTool or its name, not {type(tool).__name__}.")
        try:
            plain = as_json(arguments)
            problem = argument_problem(tool.parameters_schema, plain)
        except BadResult as error:
            plain, problem = {}, str(error)
        if problem:
            failure = Failure("arguments", "BadArguments", mask(f"{tool.key}: {problem}"))
            return CallResult(failure=failure, artifact=tool, arguments=plain)
        plain = with_integers(tool.parameters_schema, plain)
        while not self._turns.acquire(timeout=0.05):
            if cancel and cancel.is_set():
                return CallResult(failure=CANCELLED, artifact=tool, arguments=plain)
        try:
            return self.run(tool, plain, reuse=reuse, stubs=stubs, cancel=cancel, on_print=on_print)
        finally:
            self._turns.release()

    async def acall(
        self, tool: CodeTool | str, arguments: Mapping[str, Any] | None = None, **options: Any
    ) -> CallResult:
        """Await `call`. Cancelling the task stops the call."""
        return await self._in_thread(partial(self.call, tool, arguments, **options))

    async def _in_thread(self, work: "partial[T]") -> T:
        from kiln_core.base.threads import in_thread

        given = work.keywords.get("cancel")
        return await in_thread(lambda cancel: work(cancel=cancel), given, self._threads)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._max_calls, "kiln-call")

    def run(
        self,
        artifact: Artifact,
        arguments: Arguments,
        *,
        entry: str | None = None,
        program: Program | None = None,
        timeout: float | None = None,
        reuse: bool | None = None,
        stubs: Stubs | None = None,
        cancel: Cancel | None = None,
        parent: Caller | None = None,
        on_print: OnPrint | None = None,
        series: Series | None = None,
        stateless: bool = False,
    ) -> CallResult:
        """Run an artifact of any kind, or a `program` of ours with its rights, unchecked.

        With `stateless`, the caller vouches that the program leaves nothing in its process.
        """
        entry = entry or artifact.entry_point
        timeout = timeout or artifact.timeout_seconds
        if reuse is None:
            reuse = artifact.reuse and program is None and entry == artifact.entry_point
        kept = self._kept_for(artifact, entry, reuse, series) if reuse or not program else None
        kept = self._stateless if stateless else kept
        program = program or program_of(artifact, entry)
        caller = Caller(self, artifact, timeout, self._admit(artifact), stubs, parent, on_print)
        grants = self.grants_for(artifact)
        try:
            if kept:
                (outcome,) = kept.run(
                    artifact,
                    program,
                    entry,
                    [arguments],
                    grants,
                    self.limits,
                    timeout,
                    lambda: caller,
                    cancel,
                )
            else:
                outcome = self.sandbox.run(
                    program, entry, arguments, timeout, grants, self.limits, caller, cancel, series
                )
        finally:
            caller.close()
        return self._with_needs(caller.result(outcome, arguments, self._stale(artifact)))

    def run_each(
        self,
        artifact: Artifact,
        batch: Sequence[Arguments],
        *,
        entry: str | None = None,
        reuse: bool | None = None,
        cancel: Cancel | None = None,
        series: Series | None = None,
    ) -> Iterator[CallResult]:
        """Run one call after another. Where one process may serve them, they go to it at once.

        Batches that share a `series` share a slow top level, unless `reuse` makes that needless.
        """
        entry, timeout = entry or artifact.entry_point, artifact.timeout_seconds
        reuse = artifact.reuse if reuse is None else reuse
        if not (kept := self._kept_for(artifact, entry, reuse, series)):
            for arguments in batch:
                yield self.run(
                    artifact, arguments, entry=entry, reuse=False, cancel=cancel, series=series
                )
            return
        from_disk, stale = self._admit(artifact), self._stale(artifact)
        caller = Caller(self, artifact, timeout, from_disk)

        def next_caller() -> Caller:
            nonlocal caller
            caller = Caller(self, artifact, timeout, from_disk)
            return caller

        program, grants = program_of(artifact, entry), self.grants_for(artifact)
        outcomes = kept.run(
            artifact, program, entry, batch, grants, self.limits, timeout, next_caller, cancel
        )
        try:
            for index, outcome in enumerate(outcomes):
                caller.close()
                if series and not reuse:
                    series.note(outcome)
                yield self._with_needs(caller.result(outcome, batch[index], stale))
        finally:
            caller.close()

    def _kept_for(
        self, artifact: Artifact, entry: str, reuse: bool, series: Series | None
    ) -> IdleProcesses | None:
        """Return the kept processes that may serve a call, or None if it needs one of its own."""
        if reuse:
            return self._reuse
        is_forked = series and series.wants_forks
        if is_forked or wants_new_interpreters():
            return None
        return self._stateless if is_stateless(artifact, entry) else None

    def start(
        self,
        artifact: Artifact,
        program: Program | None = None,
        *,
        preload: bool = False,
        reuse: bool = False,
        cancel: Cancel | None = None,
    ) -> Process:
        """Start a process with the artifact's rights, for the caller to close.

        It is fresh, unless with `reuse` there is one that was given to `keep`.
        """
        self._admit(artifact)
        program, grants = program or program_of(artifact), self.grants_for(artifact)
        if reuse:
            setup = self.sandbox.setup(grants, self.limits)
            if kept := self._reuse.take(owner_of(artifact), program, setup):
                return kept
        timeout = artifact.timeout_seconds
        try:
            return self.sandbox.start(
                program, grants, self.limits, preload=preload, timeout=timeout, cancel=cancel
            )
        except StartFailed as error:
            raise StartFailed(with_missing_packages(error.failure, artifact)) from None

    def keep(self, artifact: Artifact, process: Process) -> None:
        """Keep a process from `start` for reuse, instead of closing it."""
        self._reuse.keep(owner_of(artifact), process)

    def _admit(self, artifact: Artifact) -> bool:
        """Return whether the code came from disk. Refuse such code if unconfined and untrusted."""
        from_disk = self.permissions.is_from_disk(artifact)
        if from_disk and not self.trusted and not self.confined:
            raise NotTrusted(
                f"The {artifact.kind} {artifact.key} is from a file and cannot be confined here: "
                f"{self.confinement.reason}. It could {self.confinement.leak}.",
                remedy=Remedy("trust", "Read it, then open the project with --trust (trust=True)."),
            )
        return from_disk

    def _with_needs(self, result: CallResult) -> CallResult:
        """Add what a saved artifact lacks here: packages to a failure, grants to its first call."""
        artifact = result.artifact
        if artifact.needs is None or not artifact.origin.from_disk:
            return result
        if result.failure:
            result.failure = with_missing_packages(result.failure, artifact)
        if result.failure or artifact.id not in self._told_of_needs:
            self._told_of_needs.add(artifact.id)
            if lacking := missing_grants(artifact, self.grants_for(artifact), self.project):
                result.warnings.append(lacking)
        return result

    def _stale(self, artifact: Artifact) -> list[str]:
        return [
            f"{artifact.key} still calls an older version of {old.key}. "
            f"Update its callers with %kiln_update {old.key}"
            for old, _ in (self.catalog.stale(artifact) if artifact.tool_allowlist else ())
        ]
