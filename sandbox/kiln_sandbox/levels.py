"""Choose the best level of confinement that passes the self-test on this system.

full       workers forked from a template, under Landlock and seccomp, with a warden (linux/)
basic      fresh interpreters that confine themselves through nono-py (basic.py)
portable   fresh interpreters that are not confined (portable.py)
"""

import logging
import os
import sys
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal, get_args

from kiln_sandbox import selftest
from kiln_sandbox.launch import Setup
from kiln_sandbox.outcome import SandboxError
from kiln_sandbox.policy import Grants, Limits
from kiln_sandbox.process_source import ProcessLost, ProcessSource
from kiln_sandbox.startup import NotStarted

Level = Literal["full", "basic", "portable"]
LEVELS: tuple[Level, ...] = get_args(Level)
_NO_SECCOMP = "the system library libseccomp is not installed"


@dataclass(frozen=True)
class Confinement:
    """What has been seen to hold on this system."""

    level: Level
    reason: str = ""
    """Why the level is no higher."""
    leak: str = ""
    """What code can still do that makes it unsafe to run a stranger's."""

    @property
    def confined(self) -> bool:
        """Whether a stranger's code is kept from the user's files and the network."""
        return not self.leak

    def __str__(self) -> str:
        if self.level == "portable":
            return (
                f"NOT confined ({self.reason}): code can {self.leak}. "
                "Timeouts, limits and clean-up still apply."
            )
        if self.leak:
            means = "Seatbelt" if sys.platform == "darwin" else "Landlock"
            return (
                f"Partly confined by {means} ({self.reason}): code opens none of your files and "
                f"no internet connection unless you grant them, but it can {self.leak}."
            )
        promise = (
            "Confined by Landlock and seccomp: code gets none of your files, variables or "
            "network unless you grant them."
        )
        if self.level == "full":
            return promise
        return f"{promise} This is the slower, basic level ({self.reason})."


def level_asked_for() -> Level:
    """Return the highest level that KILN_SANDBOX allows."""
    level = os.environ.get("KILN_SANDBOX") or "full"
    if level not in LEVELS:
        raise SandboxError(f"KILN_SANDBOX is {level!r}. Unset it, or use {', '.join(LEVELS)}.")
    return level


def obstacle(level: Level) -> str | None:
    """Return what rules out a level on this system, as far as is known without trying it."""
    if level == "portable":
        return None
    if sys.platform == "linux":
        import landlockpy

        if os.uname().machine not in ("x86_64", "aarch64"):
            return "confinement needs an x86-64 or ARM64 processor"
        if not landlockpy.supported():
            return "this kernel has no Landlock, which needs Linux 5.13 and must be switched on"
        if level == "full":
            return _seccomp_obstacle()
    elif sys.platform != "darwin":
        return "only Linux and macOS can confine code"
    elif level == "full":
        return "the full level needs Linux"
    if find_spec("nono_py") is None:
        return "for the basic level, run `pip install nono-py` and restart"
    return None


def _seccomp_obstacle() -> str | None:
    try:
        from kiln_sandbox.linux.syscalls import supports_notifications
    except (RuntimeError, OSError):
        return _NO_SECCOMP
    return None if supports_notifications() else "this system's libseccomp is older than 2.5"


def _leak(level: Level) -> str:
    if level == "portable":
        return "reach all of your files and the network"
    if sys.platform == "darwin":  # nono's profile allows the resolver, after any rule of ours.
        return "look up host names, which can carry data out"
    if _seccomp_obstacle() == _NO_SECCOMP:
        return "reach your other programs through Unix sockets, and change the modes of your files"
    return ""


def _new_source(level: Level, setup: Setup) -> ProcessSource:
    if level == "full":
        from kiln_sandbox.linux.templates import FirstTemplate

        return FirstTemplate(setup)
    if level == "basic":
        from kiln_sandbox.basic import ConfinedInterpreters

        has_seccomp = sys.platform == "linux" and _seccomp_obstacle() != _NO_SECCOMP
        return ConfinedInterpreters(setup, has_seccomp)
    from kiln_sandbox.portable import Interpreters

    return Interpreters(setup)


class LevelChooser:
    """The chooser of a level, which then makes process sources at it. The level never changes.

    The self-test runs in the source that the first call needs anyway. A probe that this call's
    grants would let through is tried later, before any code runs without those grants.
    """

    def __init__(self, best: Level, chosen: Confinement | None = None) -> None:
        self.chosen = chosen
        self._best = best
        self._lock = threading.Lock()
        self._untried = set(selftest.PROBES)
        self._tested: ProcessSource | None = None

    def confinement(self, setup: Setup) -> Confinement:
        """Return the level that holds, or raise for a fault that no lower level would escape."""
        with self._lock:
            if self.chosen is None:
                self.chosen = self._choose(setup)
            elif self.chosen.level != "portable" and (
                self._untried and self._untried & selftest.probes_under(setup.grants)
            ):
                try:
                    self._test(self.chosen.level, setup)
                except selftest.SelfTestFailed as error:
                    raise ProcessLost(f"{error}.") from None
            return self.chosen

    def make_source(self, setup: Setup) -> ProcessSource:
        level = self.confinement(setup).level
        if setup.fixed_hashes:  # The tested source is left for a program that can use it.
            return _new_source(level, setup)
        if (tested := self._take_tested()) and tested.setup == setup:
            return tested
        if tested:
            tested.retire()
        return _new_source(level, setup)

    def close(self) -> None:
        if tested := self._take_tested():
            tested.retire()

    def _take_tested(self) -> ProcessSource | None:
        with self._lock:
            tested, self._tested = self._tested, None
        return tested

    def _choose(self, setup: Setup) -> Confinement:
        reasons = [] if self._best == "full" else [f"the {self._best} level was asked for"]
        has_failed = False
        for level in LEVELS[LEVELS.index(self._best) :]:
            if reason := obstacle(level):
                reasons.append(reason)
            elif level != "portable" and (reason := self._failure(level, setup)):
                reasons.append(f"the {level} level failed. {reason.rstrip('.')}")
                has_failed = True
            else:
                break
        chosen = Confinement(level, "; ".join(dict.fromkeys(reasons)), _leak(level))
        if has_failed and not chosen.confined:
            logging.getLogger(__name__).warning("%s", chosen)
        return chosen

    def _failure(self, level: Level, setup: Setup) -> str | None:
        """Return why a level fails its self-test, if it does."""
        # One call's grants, or one killed process, must not cost every later call its confinement.
        for attempt in (setup, Setup(setup.installation, Grants(), Limits(), (), ())):
            try:
                self._test(level, attempt)
                return None
            except (ProcessLost, selftest.SelfTestFailed) as error:
                if isinstance(error, NotStarted) and not error.has_booted:
                    raise
                reason = str(error)
                if isinstance(error, NotStarted) and error.is_stuck and not setup.grants:
                    break
        return reason

    def _test(self, level: Level, setup: Setup) -> None:
        source = _new_source(level, setup)
        try:
            selftest.check(source)
        except BaseException:
            source.retire()
            raise
        self._untried -= selftest.probes_under(setup.grants)
        if self._tested:
            self._tested.retire()
        self._tested = source
