"""Find the tasks whose verifier passes when nothing has been done."""

import re
import threading
from dataclasses import dataclass, field
from functools import lru_cache

from kiln_core.base.faults import fault_of
from kiln_core.store import Verifier
from kiln_core.worlds.checking.lazy_answers import IDLE_ANSWERS
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldFailed
from kiln_sandbox import Cancel

TASKS_REMEMBERED = 1024
"""A task's attempts come one after another, and no more episodes than this run at once."""
_NAMES_IT = re.compile(r"^def verify_task_completion\([^)#]*\bfinal_answer\b", re.MULTILINE)
_INDIRECT = re.compile(r"^\s*@|\b(locals|vars|eval|exec|globals|inspect)\b|frame", re.MULTILINE)


class CannotVerify(WorldFailed):
    """No episode of the task could get a reward, so the model is not called."""


@dataclass
class _Answer:
    passes: bool | None = None
    finding_out: threading.Lock = field(default_factory=threading.Lock)


class UntouchedCheck:
    """A check that runs a verifier on the untouched database, once for each version of a task."""

    def __init__(self) -> None:
        self._answer = lru_cache(TASKS_REMEMBERED)(lambda version: _Answer())

    def passes(self, version: str, fresh: Episode, verifier: Verifier, cancel: Cancel) -> bool:
        answer = self._answer(version)
        with answer.finding_out:
            if answer.passes is None:
                answer.passes = _passes(fresh, verifier, cancel)
        return answer.passes


def _passes(fresh: Episode, verifier: Verifier, cancel: Cancel) -> bool:
    for answer in IDLE_ANSWERS[:1] if _ignores_the_answer(verifier.code) else IDLE_ANSWERS:
        verdict = fresh.judge(verifier, answer, cancel, task=fresh.task)
        if verdict.failure or verdict.complete:  # The row then records what the verifier imported.
            fresh.verdicts.append(verdict)
        if (failure := verdict.failure) and (
            fault_of(failure).is_outside or verdict.failed_to_start
        ):
            raise CannotVerify(f"The verifier {verifier.key} failed.", failure)
        if verdict.complete:  # Then the task is a real one only if its solution changes nothing.
            if (calls := verdict.task.get("solution")) is None:
                return True
            solved = fresh.solved(calls, cancel)
            if failure := fresh.unfit(verdict.task, solved, verifier):
                raise CannotVerify(f"The verifier {verifier.key} passes untouched rows.", failure)
            return bool(fresh.changes_of(solved))
    return False


def _ignores_the_answer(code: str) -> bool:
    """Tell whether a verifier surely never reads the final answer, as most do not."""
    is_once = code.count("final_answer") == code.count("verify_task_completion") == 1
    return is_once and bool(_NAMES_IT.search(code)) and not _INDIRECT.search(code)
