"""Find the tasks whose verifier passes when nothing has been done."""

import asyncio
import re
from dataclasses import dataclass, field
from functools import lru_cache, partial

from kiln_core.base.threads import in_thread
from kiln_core.store import Verifier
from kiln_core.worlds.check import IDLE_ANSWERS
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldFailed
from kiln_core.worlds.verdict import Verdict, verify
from kiln_sandbox import Cancel

TASKS_REMEMBERED = 1024
"""A task's attempts come one after another, and no more episodes than this run at once."""
_NAMES_IT = re.compile(r"^def verify_task_completion\([^)#]*\bfinal_answer\b", re.MULTILINE)
_INDIRECT = re.compile(r"^\s*@|\b(locals|vars|eval|exec|globals|inspect)\b|frame", re.MULTILINE)


class CannotVerify(Exception):
    """No episode of the task could get a reward, so the model is not called."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@dataclass
class _Answer:
    passes: bool | None = None
    finding_out: asyncio.Lock = field(default_factory=asyncio.Lock)


class Untouched:
    """Asks once for each version of a task, in the first of its episodes."""

    def __init__(self) -> None:
        self._answer = lru_cache(TASKS_REMEMBERED)(lambda version: _Answer())

    async def passes(self, version: str, fresh: Episode, verifier: Verifier) -> bool:
        answer = self._answer(version)
        async with answer.finding_out:
            if answer.passes is None:
                answer.passes = await in_thread(partial(_passes, fresh, verifier))
        return answer.passes


def _passes(fresh: Episode, verifier: Verifier, cancel: Cancel) -> bool:
    databases = fresh.initial, fresh.database()
    for answer in IDLE_ANSWERS[:1] if _ignores_the_answer(verifier.code) else IDLE_ANSWERS:
        verdict = verify(fresh.runner, verifier, *databases, answer, cancel, fresh.reuse)
        if (failure := verdict.failure) and failure.kind in ("machinery", "cancelled"):
            raise WorldFailed(f"{verifier.key} could not be run.", failure)
        if verdict.failed_to_start:
            raise CannotVerify(verdict)
        if verdict.complete:
            return True
    return False


def _ignores_the_answer(code: str) -> bool:
    """Whether the answer is a parameter that nothing uses, as in most. No, if in doubt."""
    is_once = code.count("final_answer") == code.count("verify_task_completion") == 1
    return is_once and bool(_NAMES_IT.search(code)) and not _INDIRECT.search(code)
