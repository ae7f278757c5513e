"""Run a world once, on its own clone of the seed. No model is needed."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from kiln_core.base.chat_messages import Message
from kiln_core.base.json_schema import as_json, schema_problem
from kiln_core.base.words import counted
from kiln_core.calls.nested_tools import ANY_ARGUMENTS, CallContext, NestedTool
from kiln_core.calls.printing import StreamPrinter
from kiln_core.store import Verifier, World
from kiln_core.store.world_tasks import Call, TaskData, timestamp_of
from kiln_core.views.blocks import Block, Card, Note
from kiln_core.views.view import View
from kiln_core.worlds import programs, solutions
from kiln_core.worlds.changes import Changes, changes_between
from kiln_core.worlds.effects import unfit, writers_among
from kiln_core.worlds.episode_connection import GARBLED, Beginning, EpisodeConnection, WorldTool
from kiln_core.worlds.errors import WorldError, WorldFailed
from kiln_core.worlds.programs import read_tables
from kiln_core.worlds.seeds import seed_of
from kiln_core.worlds.settings import checked_pins
from kiln_core.worlds.shown import badge
from kiln_core.worlds.solutions import SOLUTION_SEED, Solved
from kiln_core.worlds.steps import Step, as_trace
from kiln_core.worlds.tasks import WorldTask
from kiln_core.worlds.verdict import Evidence, Verdict, names, verify
from kiln_sandbox import Cancel, Failure, failures
from kiln_sandbox.inside.result_text import BadResult
from kiln_sandbox.printed import OnPrint
from kiln_sandbox.refusals import bearing_on
from kiln_sandbox.secrets import mask
from kiln_sandbox.surface import ToolCallError, ToolTimeout

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SHOWN_STEPS = 50
TICK_SECONDS = 1
"""How far a pinned clock moves after each call."""
SOLUTION_SECONDS = 600
"""Under the real clock, the episodes that start within this time share a solution's database."""


class Episode(View):
    """One run of a world, in a confined process. Close it, or use it in a `with` statement.

    After it has ended, for any reason, its changes can still be seen and verified. `now` replaces
    the world's own, and with `random_seed` too the episode is repeatable. `task` is a WorldTask or
    a task's dict, whose `setup` is run first. With `reuse`, the world's and the verifiers'
    processes go on to serve later episodes.
    """

    def __init__(
        self,
        runner: "Engine",
        world: World,
        *,
        now: object = None,
        random_seed: int | None = None,
        task: WorldTask | TaskData | None = None,
        timeout: float | None = None,
        reuse: bool = False,
        cancel: Cancel | None = None,
        _stopped_at: float | None = None,
    ) -> None:
        if not isinstance(world, World):
            raise WorldError(f"An episode needs a World, not {type(world).__name__}.")
        self.runner = runner
        self.world = world
        self.now, self.random_seed = checked_pins(now or world.now, random_seed)
        if not isinstance(task, WorldTask | dict | None):
            raise WorldError(f"task= is a WorldTask, or verifier.find_task(ID), not {task!r:.60}.")
        self.task = task.data if isinstance(task, WorldTask) else task
        self.setup: str = (self.task or {}).get("setup") or ""
        #: The Unix time that the next call will see, or None under the real clock.
        self.clock = timestamp_of(self.now) if self.now else _stopped_at
        self.started_at = self.clock or time.time() // 1
        self.timeout = timeout or world.timeout_seconds
        self.reuse = reuse
        self.steps: list[Step] = []
        self.verdicts: list[Verdict] = []
        self._provided: list[NestedTool] = []
        self._compared: tuple[bytes, Changes] | None = None
        seed = seed_of(world)
        self._known = programs.known(world, seed)
        beginning = Beginning(self.now, self.clock, self.random_seed, self.setup, self.started_at)
        self.connection = EpisodeConnection(
            runner, world, self._known, beginning, reuse or world.reuse, cancel
        )
        self.tools = self.connection.tools
        try:
            started = self.database()
        except BaseException:
            self.close()
            raise
        self._started = seed if started == seed else started  # Shared, where it can be.
        #: What a verifier gets as `initial_db_path`.
        self.initial = started if self.setup else seed or started

    def again(self, random_seed: int | None, **options: Any) -> Self:
        """Start a new episode as this one started, with a clock pinned to that same moment."""
        same = {"now": self.now, "task": self.task, "timeout": self.timeout}
        settings: dict[str, Any] = same | {"_stopped_at": self.started_at} | options
        return type(self)(self.runner, self.world, random_seed=random_seed, **settings)

    def fork(self, cancel: Cancel | None = None) -> Self:
        """Start another episode from this point, with its rows, clock, random state and calls.

        Its verifiers and its changes still compare with this episode's start.
        """
        if not self.alive:
            raise WorldError("This episode has ended, so there is nothing to fork.")
        state = self._ask("kiln/snapshot", {"has_clock": self.clock is not None}, cancel)
        rows = self.database()
        clock = None if self.clock is None else self.started_at
        branch = self.again(self.random_seed, _stopped_at=clock, reuse=self.reuse, cancel=cancel)
        try:
            # A reused process holds other episodes' variables too, so they cannot be told apart.
            if state.pop("has_variables") and not (self.reuse or self.world.reuse):
                branch._repeat(self.steps, cancel)
            state["database"] = b"" if rows == branch._started and not branch.steps else rows
            branch._ask("kiln/restore", state, cancel)
        except BaseException:
            branch.close()
            raise
        branch.steps, branch.clock, branch.started_at = [*self.steps], self.clock, self.started_at
        branch.initial, branch._started = self.initial, self._started
        return branch

    def _ask(self, method: str, parameters: dict[str, Any], cancel: Cancel | None) -> Any:
        result, outcome = self.connection.request(method, parameters, self.timeout, cancel)
        if outcome.failure:
            raise WorldFailed(f"The episode of {self.world.key} was not forked.", outcome.failure)
        return result

    def _repeat(self, steps: Sequence[Step], cancel: Cancel | None) -> None:
        for step in steps:
            if self.try_call(step.name, step.arguments, cancel).output != step.output:
                raise WorldError(
                    f"{self.world.key} keeps state in Python variables, so a fork makes the calls "
                    f"again, and {step.name} then gave another result. Start the episode with "
                    "now= and random_seed=, or keep that state in the database."
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.runner.catalog.withdraw(self._provided)
        self.connection.close()

    @property
    def alive(self) -> bool:
        return self.connection.alive

    @property
    def failure(self) -> Failure | None:
        """The crash, hang or cancellation that stopped the world."""
        return self.connection.failure

    def tools_by_name(self) -> dict[str, WorldTool]:
        """Return each tool under its name, and under its operation id where that differs."""
        return {name: tool for tool in self.tools for name in (tool.name, tool.operation_id)}

    def call(self, name: str, given: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
        """Call a tool as a function: print what it printed, and return its result or raise."""
        tools = self.tools_by_name()
        if name not in tools:
            near = [each for each in tools if each.startswith(f"{name}_")]
            near = near or get_close_matches(name, tools, cutoff=0.5) or list(tools)
            raise WorldError(f"{self.world.key} has no tool {name!r}. Try {', '.join(near)}.")
        if not isinstance(given, Mapping | None):
            raise WorldError(f"Give the arguments by name, as in call({name!r}, id=1).")
        arguments = {**(given or {}), **arguments}
        # FastAPI passes over a misspelt filter, and the result looks right.
        listed = tools[name].parameters_schema["properties"]
        known = {*listed, *(each.get("title") for each in listed.values())}
        if listed and (unknown := [key for key in arguments if key not in known]):
            takes = ", ".join(listed)
            print(f"{name} lists no argument {unknown[0]!r}. It takes {takes}.", file=sys.stderr)
        with closing(StreamPrinter(self.runner.limits.printed_chars)) as printer:
            step = self.try_call(name, arguments, on_print=printer)
        if step.is_error:
            summary = f"{name} failed." if step.failure and not step.status else step.output
            raise WorldFailed(mask(summary), step.failure)
        return step.value

    def try_call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancel: Cancel | None = None,
        on_print: OnPrint | None = None,
    ) -> Step:
        """Call a tool as an agent does. An error is returned in the step, and not raised."""
        try:
            plain = as_json(arguments)
        except BadResult as error:
            return Step(name, {}, f"Input validation error: {error}", is_error=True)
        parameters = {"name": name, "arguments": plain, "_meta": {"clock": self.clock}}
        self.pass_time()
        result, outcome = self.connection.request(
            "tools/call", parameters, self.timeout, cancel, on_print
        )
        step = Step(name, plain, "", True, None, outcome.failure, outcome.stdout + outcome.stderr)
        if not step.failure:
            try:
                self._read_result(step, result, outcome.refusals)
            except (LookupError, TypeError, AttributeError, ValueError):
                step.is_error, step.failure = True, GARBLED
        if step.failure and step.status is None:
            step.output = f"Tool call failed: {step.failure.traceback}"
        step.seconds, step.remedies = outcome.seconds, outcome.remedies
        self.steps.append(step)
        return step

    def is_ended_by(self, step: Step) -> bool:
        """Return whether a call succeeded that ends a conversation in this world."""
        tool = self.tools_by_name().get(step.name) if self.world.ends else None
        is_listed = tool and {tool.name, tool.operation_id} & set(self.world.ends)
        return bool(is_listed) and not step.is_error

    def pass_time(self) -> None:
        """Move a pinned clock on by as much as one call does."""
        if self.clock is not None:
            self.clock += TICK_SECONDS

    def _read_result(self, step: Step, result: Any, refused: tuple[str, ...]) -> None:
        step.output, step.is_error = str(result["content"][0]["text"]), bool(result["isError"])
        meta = result.get("_meta", {})
        step.status = int(meta["status"]) if "status" in meta else None
        if "failure" in meta:
            hints = bearing_on(str(meta["failure"].get("causes")), refused)
            step.failure = failures.raised(meta["failure"], hints, self.runner.limits)

    @property
    def refusals(self) -> tuple[str, ...]:
        """What the sandbox has refused the world and its verifiers, even if they carried on."""
        of_verifiers = (refusal for verdict in self.verdicts for refusal in verdict.refusals)
        return tuple(dict.fromkeys([*self.connection.process.refusals, *of_verifiers]))

    def database(self) -> bytes:
        """Return the episode's SQLite file, with every committed row."""
        return self.connection.database()

    def changes(self) -> Changes:
        """Return the rows that differ from when it started."""
        try:
            now = self.database()
        except WorldError as error:
            return Changes.unreadable(str(error))
        if not self._compared or self._compared[0] != now:  # Comparing reads every row.
            self._compared = now, changes_between(self.runner, self.world, self._started, now)
        return self._compared[1]

    def query(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        """Read the database. Each `?` takes one of the parameters."""
        given = {"database": self.database(), "sql": sql, "parameters": list(parameters)}
        rows: list[dict[str, Any]] = read_tables(self.runner, self.world, "query", None, **given)
        return rows

    def verify(
        self,
        verifier: Verifier,
        final_answer: str | None = "",
        cancel: Cancel | None = None,
        **options: Any,
    ) -> Verdict:
        """Ask whether a task is done, and keep the verdict. The options are those of `judge`."""
        verdict = self.judge(verifier, final_answer, cancel, **options)
        self.verdicts.append(verdict)
        return verdict

    def judge(
        self,
        verifier: Verifier,
        final_answer: str | None = "",
        cancel: Cancel | None = None,
        *,
        task: TaskData | str | int | None = None,
        trace: Sequence[Message] | None = None,
        explain: bool = False,
    ) -> Verdict:
        """Run a verifier on the rows as they are now. The episode goes on.

        `task` is one of the verifier's or its id, by default the episode's own. Without a `trace`,
        one is made from the calls. With `explain`, the verdict names the lines that decided it.
        """
        verifier = getattr(verifier, "artifact", verifier)  # A name in a notebook.
        if not isinstance(verifier, Verifier):
            raise WorldError(f"verify takes a Verifier, not {type(verifier).__name__}.")
        if not isinstance(final_answer, str | None):
            raise WorldError(f"The final answer is text, not {type(final_answer).__name__}.")
        task, answer = self.task_of(verifier, task), str(final_answer or "")
        evidence = Evidence(self.initial, self.database(), answer, task)
        evidence.pin(self.clock, self.now is not None, self.random_seed)
        if names(verifier, "trace"):
            asked = task.get("task") or ""
            evidence.trace = as_trace(asked, self.steps, answer) if trace is None else list(trace)
        if names(verifier, "solution_db_path"):
            evidence.solved = solved = self.solved(task.get("solution") or [], cancel)
            if problem := self.unfit(task, solved, verifier):
                return Verdict(verifier, answer, None, problem, "", len(self.steps), task=task)
            evidence.clock_gap = self._clock_gap(solved)
        verdict = verify(self.runner, verifier, evidence, cancel, self.reuse, explain)
        verdict.after_steps = len(self.steps)
        return verdict

    def task_of(self, verifier: Verifier, task: TaskData | str | int | None = None) -> TaskData:
        """Return the verifier's task that this episode can be judged on."""
        if task is None and verifier.tasks and self.task:
            task = self.task.get("id")
        found = task if isinstance(task, dict) else verifier.find_task(task)
        if (found.get("setup") or "") != self.setup:
            raise WorldError(
                f"This episode did not start from the setup of the task {found.get('id')!r}. "
                f"Start one that does, with {verifier.key}.start({found.get('id')!r}) or task=."
            )
        return found

    @property
    def _solved_at(self) -> float:
        """The Unix time at which solutions are played."""
        is_shared = self.clock is None and not self.setup
        return self.started_at - (self.started_at % SOLUTION_SECONDS if is_shared else 0)

    def _clock_gap(self, solved: Solved) -> float:
        """Return how many seconds apart the clock may have been for this episode and a solution."""
        ended = time.time() if self.clock is None else self.clock
        slept = sum(int(step.seconds) for step in (*self.steps, *solved.steps))
        return ended - self._solved_at + len(solved.steps) * TICK_SECONDS + slept

    def solved(self, calls: Sequence[Call], cancel: Cancel | None = None) -> Solved:
        """Return what these calls do, when played from this episode's start."""
        moment = self._solved_at

        def unsteady_columns(first: bytes, second: bytes) -> dict[str, Any]:
            given = {"first": first, "second": second}
            return dict(read_tables(self.runner, self.world, "unsteady_columns", cancel, **given))

        start = partial(self.again, _stopped_at=moment, reuse=self.reuse, cancel=cancel)
        key = self._known, self.now, moment, self.setup, json.dumps(calls)
        return solutions.kept(key, partial(solutions.solve, start, calls, unsteady_columns, cancel))

    def changes_of(self, solved: Solved) -> Changes:
        """Return the rows that a solution changes."""
        if solved.changes is None:
            solved.changes = changes_between(self.runner, self.world, solved.start, solved.database)
        return solved.changes

    def unfit(
        self, task: TaskData, solved: Solved, verifier: Verifier | None = None
    ) -> Failure | None:
        """Return why no agent can be measured against the task's solution, as it has now run."""
        is_edited = bool(verifier and verifier.path and verifier.created_at < self.world.created_at)
        writers = writers_among(self.tools, self.world.ends, is_edited)
        return unfit(task, solved.steps, solved.effects, writers)

    def differences(
        self,
        solved: Solved,
        final: bytes,
        cancel: Cancel | None = None,
        ignore: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Return, by table, the first rows in which a database differs from a solution's."""
        if final == solved.database:
            return {}
        databases = {"initial": self._started, "final": final, "solved": solved.database}
        leeway = {"unsteady": solved.unsteady, "clock_gap": self._clock_gap(solved)}
        given = databases | leeway | {"ignore": list(ignore)}
        return dict(read_tables(self.runner, self.world, "differences", cancel, **given))

    def as_solution(self, answer: str = "") -> TaskData:
        """Return a task's keys for the calls that succeeded, with the ids of a replay."""
        with closing(self.again(SOLUTION_SEED)) as replay:
            return solutions.from_steps(replay, self.steps, answer)

    def provide(self) -> Self:
        """Let its tools answer code that calls them through `kiln.tools`, until it is closed."""
        self._provided = [
            NestedTool(
                f"world::{self.world.key}::{name}",
                name,
                tool.description,
                # Some worlds publish a schema that is not valid. The world still checks each call.
                ANY_ARGUMENTS if schema_problem(tool.parameters_schema) else tool.parameters_schema,
                partial(self._invoke, tool.name),
            )
            for name, tool in self.tools_by_name().items()
        ]
        self.runner.catalog.provide(self._provided)
        return self

    def _invoke(self, name: str, arguments: dict[str, Any], context: CallContext) -> Future[str]:
        return context.in_thread(partial(self.answer, name, arguments))

    def answer(self, name: str, arguments: dict[str, Any]) -> str:
        """Answer a call as `kiln.tools` does. This method can be a runner's `stubs`."""
        step = self.try_call(name, arguments)
        if step.failure and step.failure.kind == "timeout":
            raise ToolTimeout(name, step.output)
        if step.is_error:
            raise ToolCallError(name, step.output)
        return step.output

    @property
    def state(self) -> str:
        return "running" if self.alive else "stopped" if self.failure else "closed"

    def __repr__(self) -> str:
        return f"<episode of {self.world.key}, {self.state}, {counted(len(self.steps), 'call')}>"

    def blocks(self) -> Iterator[Block]:
        body = [block for step in self.steps[-SHOWN_STEPS:] for block in step.blocks(is_open=False)]
        if not self.steps:
            body.append(Note(f"No calls yet. Its tools: {', '.join(t.name for t in self.tools)}"))
        body += self.changes().blocks()
        if self.verdicts and self.verdicts[-1].after_steps == len(self.steps):
            body += self.verdicts[-1].blocks()
        cut = f"The last {SHOWN_STEPS} calls are shown." if len(self.steps) > SHOWN_STEPS else ""
        yield Card(f"Episode of {self.world.key}", [badge(self.state)], cut, body)
