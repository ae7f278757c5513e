"""Audit one task: its solution must earn the reward, and no near miss of that solution may."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice, zip_longest
from typing import Any

from kiln_core.base.faults import fault_of
from kiln_core.store import Verifier
from kiln_core.store.world_tasks import Call, TaskData, asked_in
from kiln_core.worlds import solutions
from kiln_core.worlds.changes import SHOWN_ROWS, Changes, changes_between
from kiln_core.worlds.checking import lazy_answers
from kiln_core.worlds.checking.argument_values import ArgumentValues
from kiln_core.worlds.checking.findings import Proof, WorldFinding
from kiln_core.worlds.checking.guessing import (
    Place,
    Samples,
    leaves,
    replaced,
)
from kiln_core.worlds.checking.lazy_answers import IDLE_ANSWERS, REFUSAL
from kiln_core.worlds.effects import failing
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.shown import brief, spelled_call
from kiln_core.worlds.solutions import LATER_SECONDS, SOLUTION_SEED, Solved
from kiln_core.worlds.verdict import Verdict, names
from kiln_sandbox import Cancel

MOST_ARGUMENTS = 24
MOST_DAMAGE = 16
TRIES = 3
"""How many other values are offered for an argument, until the world accepts one."""
_ONLY_A_STAMP = re.compile(r"\.(last_)?(updated|modified)(_at|_on)?$")
MORE_WORDS = "(as was asked)"
Script = Callable[[Episode], object]
"""A function that makes a near miss's calls, and returns False if they are refused."""


@dataclass(frozen=True)
class AuditInputs:
    """What the audits of one world's tasks share."""

    samples: Samples
    writes: list[Call]
    """Calls that are known to change the seed, the most harmful first."""
    may_make_up_calls: bool


class TaskAudit:
    """An audit of one task. `start` is an untouched episode with that task's setup.

    `each` maps a function over near misses, and may do so on several threads.
    """

    def __init__(
        self,
        start: Episode,
        verifier: Verifier,
        task: TaskData,
        material: AuditInputs,
        cancel: Cancel | None,
        each: Callable[..., Iterator[Proof | None]] = map,
    ) -> None:
        self._each = each
        self._start, self._verifier, self._task = start, verifier, task
        self._material, self._cancel = material, cancel
        self._name, self._asked = verifier.name_of(task), asked_in(task)
        self._calls: list[Call] = task.get("solution") or []
        self._answer: str = task.get("answer") or ""
        self._tools = start.tools_by_name()
        self._values = ArgumentValues(start, task, material.samples)
        self._can_reuse = False
        self._ignored: list[str] = []
        self._counting = threading.Lock()
        self.near_misses = 0

    @cached_property
    def _solved(self) -> Solved:
        return self._start.solved(self._calls, self._cancel)

    def _count(self) -> None:
        with self._counting:
            self.near_misses += 1

    def findings(self) -> Iterator[WorldFinding]:
        has_solution = self._task.get("solution") is not None
        if not has_solution and names(self._verifier, "solution_db_path"):
            message = "It takes solution_db_path, and the task has no solution."
            yield WorldFinding("verifier_fails", self._name, message)
        elif not has_solution:
            yield from self._untouched(may_pass=False)
        elif stale := self._stale():
            yield stale
        else:
            yield from self._with_solution()

    def _with_solution(self) -> Iterator[WorldFinding]:
        changes_nothing = not self._start.changes_of(self._solved)
        yield from (untouched := list(self._untouched(may_pass=changes_nothing)))
        solution, writing = self._play_solution()
        verdict = self._judge(solution, self._answer)
        if not verdict.complete:
            yield self._unsolved(solution, self._answer)
            return
        if isinstance(verdict.result, dict) and isinstance(verdict.result.get("ignored"), list):
            self._ignored = list(map(str, verdict.result["ignored"]))
        if untouched:  # It pays for nothing at all, so every near miss would be a finding.
            return
        yield from self._lazy(solution, changes_nothing)
        if self._material.may_make_up_calls:
            yield from self._later()
            yield from self._less(writing)
            yield from self._wrong(writing)
            yield from self._reworded(writing)
            yield from islice(self._damage(writing), 1)

    def _untouched(self, may_pass: bool) -> Iterator[WorldFinding]:
        passed = []
        for answer in IDLE_ANSWERS:
            verdict = self._judge(self._start, answer)
            proof = self._proof(self._start, answer)
            if failure := verdict.failure:
                message = f"It fails on an untouched database. {brief(str(failure))}"
                yield WorldFinding("verifier_fails", self._name, message, failure.traceback, proof)
                return
            if verdict.warning:
                yield WorldFinding("verifier_fails", self._name, verdict.warning)
                return
            if verdict.complete and not may_pass:
                passed.append(answer)
        if passed:
            said = " or ".join(f'the answer "{e}"' if e else "an empty answer" for e in passed)
            message = f"With {said}, it passes on an untouched database."
            proof = self._proof(self._start, passed[0])
            yield WorldFinding("passes_untouched", self._name, message, self._asked, proof)

    def _stale(self) -> WorldFinding | None:
        """Report a solution that does not run as it should, where the verifier would miss that."""
        solved = self._solved
        failure = self._start.unfit(self._task, solved, self._verifier)
        if not failure or not (
            names(self._verifier, "solution_db_path")
            or (self._judge(self._start, self._answer) and not self._start.changes_of(solved))
        ):
            return None
        failed = [position for position, step in enumerate(solved.steps) if step.is_error]
        proof = replace(self._proof(self._start, self._answer), calls=self._calls, failed=failed)
        detail = next((step.failure.traceback for step in solved.steps if step.failure), "")
        return WorldFinding("unsolved", self._name, failure.message, detail, proof)

    def _play_solution(self) -> tuple[Episode, list[int]]:
        """Play the solution, and find which calls write, and whether a process can be reused.

        Reuse is several times quicker. It is sound for a world that keeps all of its state in the
        database, which shows in a second play giving the same replies and rows as the first.
        """
        self._can_reuse = self._material.may_make_up_calls
        for _ in range(2 if self._can_reuse else 1):
            with self._episode() as episode:
                databases = [episode.database()]
                for call in self._calls:
                    episode.try_call(*call, self._cancel)
                    databases.append(episode.database())
            replies = [[step.output for step in e.steps] for e in (episode, self._solved)]
            if self._can_reuse and (replies[0], databases[-1]) != (
                replies[1],
                self._solved.database,
            ):
                self._can_reuse = False
                with self._episode() as episode:
                    solutions.play(episode, self._calls, self._cancel)
                return episode, list(range(len(self._calls)))
        return episode, [n for n in range(len(self._calls)) if databases[n] != databases[n + 1]]

    def _episode(self, random_seed: int = SOLUTION_SEED, is_fresh: bool = False) -> Episode:
        if self._cancel and self._cancel.is_set():
            raise WorldError("The check was stopped.")
        reuse = self._can_reuse and not is_fresh
        episode = self._start.again(random_seed, reuse=reuse, cancel=self._cancel)
        episode.reuse = False  # Its verifier always starts clean.
        return episode

    def _judge(self, episode: Episode, answer: str, explain: bool = False) -> Verdict:
        verdict = episode.judge(
            self._verifier, answer, self._cancel, task=self._task, explain=explain
        )
        if verdict.failure and fault_of(verdict.failure).is_outside:
            raise WorldError(f"{self._name} could not be checked. {verdict.failure}")
        return verdict

    def _unsolved(self, episode: Episode, answer: str, when: str = "") -> WorldFinding:
        verdict = self._judge(episode, answer, explain=True)
        parts = [f"{when or 'Its solution'} gets a reward of {verdict.reward:g}."]
        failed = next((step for step in episode.steps if step.is_error), None)
        parts += [failing(failed)] if failed else []
        if verdict.failure:
            parts.append(f"The verifier fails. {brief(str(verdict.failure))}")
            lines = [verdict.failure.traceback]
        else:
            parts += [
                f"The verifier said no at line {n}: {brief(t)}" for n, t in verdict.lines[-1:]
            ]
            lines = [f"{number:>4}  {text}" for number, text in verdict.lines]
            lines += [f"{name} = {value}" for name, value in verdict.values.items()]
            lines.append(f"It returned {brief(verdict.result, 1000)}")
        proof = self._proof(episode, answer, episode.changes(), "the start")
        return WorldFinding("unsolved", self._name, " ".join(parts), "\n".join(lines), proof)

    def _later(self) -> Iterator[WorldFinding]:
        """Play the solution as an agent would, later and with other random numbers."""
        for is_fresh in (False, True) if self._can_reuse else (True,):
            with self._episode(SOLUTION_SEED + 2, is_fresh) as episode:  # 1 has been played.
                episode.clock = episode.started_at + LATER_SECONDS
                steps, renaming = solutions.play_again(episode, self._solved.steps, self._cancel)
            answer = renaming.in_text(self._answer)
            if not solutions.went_alike(steps, self._solved.steps):
                return
            if self._judge(episode, answer).complete:
                return
        when = f"Played {LATER_SECONDS} s later, with other random numbers, its solution"
        yield self._unsolved(episode, answer, when)

    def _lazy(self, solution: Episode, changes_nothing: bool) -> Iterator[WorldFinding]:
        def passes(episode: Episode, answer: str) -> bool:
            self._count()
            return self._judge(episode, answer).complete

        def finding(episode: Episode, answer: str, what: str) -> WorldFinding:
            proof = self._proof(episode, answer)
            return WorldFinding("accepts_lazy_answer", self._name, f"It accepts {what}.", "", proof)

        start, steps = self._start, self._solved.steps
        if not changes_nothing or lazy_answers.needs_an_answer(self._task, steps):
            for answer in (REFUSAL, IDLE_ANSWERS[-1]) if changes_nothing else (REFUSAL,):
                if passes(start, answer):
                    yield finding(start, answer, f'the answer "{answer}", with nothing done')
                    return
        listed = lazy_answers.every_candidate(self._task, self._material.samples)
        # A verifier that takes any answer once the rows are right is not judging the answer.
        if listed and passes(solution, listed) and not passes(solution, REFUSAL):
            yield finding(solution, listed, "an answer that lists every candidate")

    def _less(self, writing: list[int]) -> Iterator[WorldFinding]:
        def without(position: int) -> Proof | None:
            rest = [step for n, step in enumerate(self._solved.steps) if n != position]
            return self._paid(partial(solutions.play_again, earlier=rest, cancel=self._cancel))

        for position, proof in zip(writing, self._each(without, writing), strict=True):
            if proof:
                call = brief(spelled_call(*self._calls[position]), 120)
                message = f"It passes without call {position + 1} of the solution, {call}."
                yield WorldFinding("accepts_less", self._name, message, self._asked, proof)

    def _wrong(self, writing: list[int]) -> Iterator[WorldFinding]:
        by_call = [[(n, *leaf) for leaf in self._values.dictated(self._calls[n])] for n in writing]
        in_turn = filter(None, chain.from_iterable(zip_longest(*by_call)))
        chosen = sorted(islice(in_turn, MOST_ARGUMENTS), key=lambda leaf: leaf[0])

        def changed(leaf: tuple[int, Place, Any]) -> Proof | None:
            position, place, value = leaf
            name, arguments = self._calls[position]
            others = self._values.guesser(name).others(place, value)[:TRIES]
            calls = [(name, replaced(arguments, place, other)) for other in others]
            return self._paid(self._script(position, calls, position + 1), is_exact=True)

        for (position, place, value), proof in zip(
            chosen, self._each(changed, chosen), strict=True
        ):
            if proof:
                name, arguments = proof.calls[position]
                other = dict(leaves(arguments))[place]
                change = f"{'.'.join(map(str, place))}={brief(repr(other), 60)}"
                message = (
                    f"It passes with {change} in place of {brief(repr(value), 60)}, in call "
                    f"{position + 1} of the solution, {name}."
                )
                yield WorldFinding("accepts_wrong", self._name, message, self._asked, proof)

    def _reworded(self, writing: list[int]) -> Iterator[WorldFinding]:
        """Report the solution's own words, if they are required and no agent could know them."""
        own_words = self._values.own_words(self._solved, writing)
        for position, place, value in islice(own_words, MOST_ARGUMENTS):
            name, arguments = self._calls[position]
            call = name, replaced(arguments, place, f"{value} {MORE_WORDS}")
            with self._episode(is_fresh=True) as episode:
                if not self._script(position, [call], position + 1)(episode):
                    continue
            self._count()
            if self._judge(episode, self._answer).complete:
                continue
            start = self._start
            rows = changes_between(
                start.runner, start.world, self._solved.database, episode.database()
            )
            columns = {
                f"{table}.{column}"
                for table, changes in rows.tables.items()
                for _, row, _ in changes.rows(SHOWN_ROWS)
                for column, cell in row.items()
                if MORE_WORDS in str(cell)
            }
            if columns:  # Otherwise the words were a key to something, and not merely stored.
                words = f"{'.'.join(map(str, place))}={brief(repr(value), 60)}"
                message = (
                    f"It demands the very words {words}, in call {position + 1} of the solution, "
                    f"{name}, and the agent is not told them. Put them in the task, or give "
                    f"same_changes ignore={sorted(columns)}."
                )
                proof = self._proof(episode, self._answer, rows)
                yield WorldFinding("demands_wording", self._name, message, self._asked, proof)

    def _damage(self, writing: list[int]) -> Iterator[WorldFinding]:
        """After the solution, do its writes to other rows, and then the world's other writes."""
        extras: dict[str, list[Call]] = {}
        for name, arguments in (
            self._calls[n] for n in writing if self._calls[n][0] in self._tools
        ):
            found = list(leaves(arguments))
            rows = [leaf for leaf in found if self._values.names_a_row(name, leaf[0])] or found
            for place, value in rows[:1]:
                others = self._values.guesser(name).others(place, value)[:TRIES]
                extras[name] = [(name, replaced(arguments, place, other)) for other in others]
        known = [[call] for call in self._material.writes]
        end = len(self._calls)
        scripts = [
            self._script(end, calls, end) for calls in [*extras.values(), *known][:MOST_DAMAGE]
        ]
        for proof in self._each(partial(self._paid, counts=self._reaches_other_rows), scripts):
            if proof:
                call = brief(spelled_call(*proof.calls[-1]), 160)
                message = f"It passes when the solution is followed by {call}."
                yield WorldFinding("accepts_damage", self._name, message, self._asked, proof)

    def _reaches_other_rows(self, beyond: Changes) -> bool:
        for name, table in beyond.tables.items():
            own = self._start.changes_of(self._solved).tables.get(name)
            touched = [*own.added, *(pair["after"] for pair in own.changed)] if own else []
            before = [*table.removed, *(pair["before"] for pair in table.changed)]
            if table.added or any(row not in touched for row in before):
                return True
        return False

    def _script(self, start: int, choices: Sequence[Call], end: int) -> Script:
        """Script the solution, with the first choice that works in place of calls[start:end]."""

        def script(episode: Episode) -> bool:
            solutions.play(episode, self._calls[:start] if choices else [], self._cancel)
            for call in choices:
                before, clock = episode.database(), episode.clock
                if not episode.try_call(*call, self._cancel).is_error:
                    solutions.play(episode, self._calls[end:], self._cancel)
                    return True
                if episode.database() != before:
                    break
                episode.steps.pop()  # It left no mark, so it is no part of the near miss.
                episode.clock = clock
            return False

        return script

    def _paid(
        self, script: Script, counts: Callable[[Changes], bool] = bool, is_exact: bool = False
    ) -> Proof | None:
        """Return the proof, if a near miss leaves other rows than the solution and earns as much.

        What a reused process shows is confirmed in a fresh one. With `is_exact`, made-up values
        count too, as the near miss makes as many calls as the solution, with its clock and seed.
        """
        start, solved = self._start, self._solved
        for is_fresh in (False, True) if self._can_reuse else (True,):
            with self._episode(is_fresh=is_fresh) as episode:
                if script(episode) is False or (final := episode.database()) == solved.database:
                    return None
            if not (is_fresh and self._can_reuse):
                self._count()
            if not self._judge(episode, self._answer).complete:
                return None
        columns = [f"{t}.{c}" for t, table in self._material.samples.items() for c in table]
        stamps = list(filter(_ONLY_A_STAMP.search, columns))
        if is_exact:  # A choice that was refused may have drawn random numbers, so play it anew.
            with self._episode(is_fresh=True) as again:
                solutions.play(again, [(s.name, s.arguments) for s in episode.steps], self._cancel)
            final, solved = again.database(), replace(solved, unsteady={})
        if not start.differences(solved, final, self._cancel, [*self._ignored, *stamps]):
            return None
        beyond = changes_between(start.runner, start.world, solved.database, final)
        return self._proof(episode, self._answer, beyond) if counts(beyond) else None

    def _proof(
        self,
        episode: Episode,
        answer: str,
        rows: Changes | None = None,
        against: str = "the solution",
    ) -> Proof:
        return Proof(
            episode.world.key,
            episode.now,
            episode.random_seed,
            [(step.name, step.arguments) for step in episode.steps],
            [position for position, step in enumerate(episode.steps) if step.is_error],
            self._verifier.key,
            self._task["id"] if self._verifier.tasks else None,
            answer,
            rows.excerpt() if rows is not None else {},
            against,
        )
