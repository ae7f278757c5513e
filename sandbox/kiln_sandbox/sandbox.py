"""Run a program once, or start a process to keep. This is the package's public interface."""

import os
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar, cast

from kiln_sandbox.ahead import LoadedAhead
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.launch import Setup
from kiln_sandbox.levels import Confinement, Level, LevelChooser, level_asked_for
from kiln_sandbox.loaded import CannotFork, load_template
from kiln_sandbox.messages import Arguments, NestedCallHandler
from kiln_sandbox.outcome import Outcome, SandboxError, StartFailed, machinery_failure
from kiln_sandbox.policy import Grants, Limits
from kiln_sandbox.pool import Pool, SourceCache
from kiln_sandbox.process import Process
from kiln_sandbox.process_source import ProcessLost, ProcessSource
from kiln_sandbox.program import Program
from kiln_sandbox.series import Series, as_if_fresh
from kiln_sandbox.startup import ImportFailed, NotStarted

if TYPE_CHECKING:
    from kiln_sandbox.linux.templates import LoadedTemplate

MOST_LOADED = 16
TRIES = 4
NO_GRANTS, DEFAULT_LIMITS = Grants(), Limits()
T = TypeVar("T")


class _State:
    """All that a Sandbox has to close. It is a separate object so that a finalizer can hold it."""

    def __init__(self, levels: LevelChooser) -> None:
        self.pid = os.getpid()
        self.levels = levels
        self.pool = Pool(levels.make_source)
        self.loaded = SourceCache(MOST_LOADED)
        self.unforkable: weakref.WeakSet[Program] = weakref.WeakSet()
        self.ahead = LoadedAhead()
        self.processes: set[Process] = set()

    def close(self) -> None:
        if os.getpid() == self.pid:
            self.ahead.close()
            for process in list(self.processes):
                process.abandon()
            self.loaded.clear()
            self.pool.close()
            self.levels.close()


class Sandbox:
    """A sandbox is safe from many threads, starts nothing until used, and works after `close`.

    A self-test at first use decides how far code is confined; KILN_SANDBOX names the highest level
    to try. `confined=False` takes the portable level, and `confined=True` tests at once and raises
    SandboxError unless code is confined.
    """

    def __init__(self, confined: bool | None = None) -> None:
        self.highest_level: Level = "portable" if confined is False else level_asked_for()
        if confined and self.highest_level == "portable":
            self.highest_level = "full"
        self._renew(None)
        if confined and not self.confined:
            self.close()
            raise SandboxError(f"Code cannot be confined here: {self.confinement().reason}.")

    def _renew(self, chosen: Confinement | None) -> None:
        self._state = _State(LevelChooser(self.highest_level, chosen))
        weakref.finalize(self, self._state.close)

    def confinement(
        self, grants: Grants = NO_GRANTS, limits: Limits = DEFAULT_LIMITS
    ) -> Confinement:
        """Return what has been seen to hold for code with these grants, or raise StartFailed.

        If that takes a self-test, a call with the same grants and limits finds its template ready.
        """
        try:
            setup = self.setup(grants, limits)
        except StartFailed:  # A grant is at fault, which a call will report.
            setup = self.setup(NO_GRANTS, limits)
        return _persist(lambda: self._state.levels.confinement(setup))

    @property
    def confined(self) -> bool:
        return self.confinement().confined

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._state.close()

    def run(
        self,
        program: Program,
        entry: str,
        arguments: Arguments,
        timeout: float = 60,
        grants: Grants = NO_GRANTS,
        limits: Limits = DEFAULT_LIMITS,
        nested: NestedCallHandler | None = None,
        cancel: Cancel | None = None,
        series: Series | None = None,
    ) -> Outcome:
        """Call `entry` in a fresh process. Failures are returned, not raised.

        The calls of a `series` are forked from one run of the top level, once that has proved slow.
        """

        def call(process: Process) -> Outcome:
            return process.try_call(entry, arguments, timeout, nested, cancel, is_last=True)

        def attempt() -> Outcome:
            setup = self.setup(grants, limits)
            if series and series.wants_forks:
                try:
                    template = self._template_for(series, program, setup, timeout, cancel)
                    fork = self._fork(template, program, cancel)
                    return as_if_fresh(call(fork), fork, template)
                except CannotFork as obstacle:
                    series.obstacle = str(obstacle)
            source = self._state.pool.source(program, setup, cancel)
            process = None
            chosen = self._state.levels.chosen
            if "pydantic" in program.packages and not series and chosen and chosen.level == "full":
                start = partial(self._take, source, program, None)
                process = self._state.ahead.take(program, source, start, timeout)
            outcome = call(process or self._take(source, program, cancel))
            if series:
                series.note(outcome)
            return outcome

        started = time.monotonic()
        try:
            outcome = _persist(attempt)
        except StartFailed as error:
            outcome = Outcome(failure=error.failure)
        outcome.seconds = time.monotonic() - started
        return outcome

    def start(
        self,
        program: Program,
        grants: Grants = NO_GRANTS,
        limits: Limits = DEFAULT_LIMITS,
        *,
        preload: bool = False,
        timeout: float = 60,
        cancel: Cancel | None = None,
    ) -> Process:
        """Start a fresh process for the caller to keep and close, or raise StartFailed.

        With `preload` its top level has run already, within `timeout`: where possible once, in a
        template from which all such processes are forked. They then start in an empty folder, and
        cannot make symbolic links.
        """
        if not preload:
            return _persist(lambda: self._fresh(program, grants, limits, cancel))
        is_full = self.confinement(grants, limits).level == "full"
        if is_full and program not in self._state.unforkable:
            try:
                return _persist(lambda: self._forked(program, grants, limits, timeout, cancel))
            except CannotFork:
                self._state.unforkable.add(program)
        return _persist(
            lambda: _load(self._fresh(program, grants, limits, cancel), timeout, cancel)
        )

    def setup(self, grants: Grants, limits: Limits) -> Setup:
        """Return the setup for these grants. A process started with an equal one is up to date."""
        if self._state.pid != os.getpid():  # The templates belong to the process we forked from.
            self._renew(self._state.levels.chosen)
        return self._state.pool.setup(grants, limits)

    def _fresh(
        self, program: Program, grants: Grants, limits: Limits, cancel: Cancel | None
    ) -> Process:
        setup = self.setup(grants, limits)
        return self._take(self._state.pool.source(program, setup, cancel), program, cancel)

    def _take(self, source: ProcessSource, program: Program, cancel: Cancel | None) -> Process:
        try:
            process = Process(source.take(source.folder_for(program)), program, cancel)
        except ProcessLost as error:
            source.retire()
            if isinstance(error, ImportFailed) and not source.has_served:
                self._state.pool.keep_cold(program.imports + program.learned)
            raise
        source.has_served = True
        self._state.processes.add(process)
        process.on_close = self._state.processes.discard
        return process

    def _forked(
        self,
        program: Program,
        grants: Grants,
        limits: Limits,
        timeout: float,
        cancel: Cancel | None,
    ) -> Process:
        setup = self.setup(grants, limits)
        editable = setup.installation.editable
        stamps = editable.stamps(program.packages)
        key = setup, program, editable.readable(), frozenset(stamps.items())

        def load() -> ProcessSource:
            base = self._state.pool.source(program, setup, cancel)
            return load_template(base, program, timeout, cancel)

        template = cast("LoadedTemplate", self._state.loaded.get(key, load))
        return self._fork(template, program, cancel)

    def _template_for(
        self, series: Series, program: Program, setup: Setup, timeout: float, cancel: Cancel | None
    ) -> "LoadedTemplate":
        def load() -> ProcessSource:
            if self.confinement(setup.grants, setup.limits).level != "full":
                raise CannotFork("the sandbox cannot fork on this system")
            base = self._state.pool.source(program, setup, cancel)
            return series.load(base, program, timeout, cancel)

        return cast("LoadedTemplate", self._state.loaded.get(series, load))

    def _fork(self, template: "LoadedTemplate", program: Program, cancel: Cancel | None) -> Process:
        process = self._take(template, program, cancel)
        process.refusals = dict.fromkeys(template.loaded.refusals)
        process.is_loaded = True
        return process


def _load(process: Process, timeout: float, cancel: Cancel | None) -> Process:
    if failure := process.try_call("", {}, timeout, None, cancel).failure:
        process.close()
        raise StartFailed(failure)
    return process


def _persist(attempt: Callable[[], T]) -> T:
    """Try again when a process of ours was killed before any of the author's code could run."""
    for _ in range(TRIES):
        try:
            return attempt()
        except (ProcessLost, OSError) as error:
            reason = str(error)
            if isinstance(error, NotStarted) and error.is_stuck:
                break
    raise StartFailed(machinery_failure(f"The sandbox could not start a process. {reason}"))
