"""One run of a world, on its own clone of the seed. It needs no model."""

import json
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from kiln_core.base.json_schema import as_json, schema_problem
from kiln_core.base.words import counted
from kiln_core.calls.nested_tools import ANY_ARGUMENTS, CallContext, NestedTool
from kiln_core.store import Verifier, World
from kiln_core.views.blocks import Block, Card, Note
from kiln_core.views.view import View
from kiln_core.worlds.changes import Changes, changes_between
from kiln_core.worlds.connection import GARBLED, Connection, WorldTool
from kiln_core.worlds.errors import WorldError, WorldFailed
from kiln_core.worlds.programs import read_tables
from kiln_core.worlds.seeds import seed_of
from kiln_core.worlds.shown import badge, brief, call_block, spelled_call
from kiln_core.worlds.verdict import Verdict, verify
from kiln_sandbox import Cancel, Failure, failures
from kiln_sandbox.inside.result_text import BadResult
from kiln_sandbox.refusals import bearing_on
from kiln_sandbox.secrets import mask
from kiln_sandbox.surface import ToolCallError, ToolTimeout

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

SHOWN_STEPS = 50


@dataclass(repr=False)
class Step(View):
    """One call. `output` is the exact text that an agent gets, for an error too.

    `failure` is there when the world's code raised, hung or crashed.
    """

    name: str
    arguments: dict[str, Any]
    output: str
    is_error: bool = False
    status: int | None = None
    failure: Failure | None = None
    stdout: str = ""
    seconds: float = 0.0

    @property
    def value(self) -> Any:
        """The output, parsed if it is JSON."""
        try:
            return json.loads(self.output)
        except ValueError:
            return self.output

    @property
    def spelled(self) -> str:
        return spelled_call(self.name, self.arguments)

    def __repr__(self) -> str:
        return f"{self.spelled} -> {brief(self.output)}"

    def blocks(self, is_open: bool = True) -> Iterator[Block]:
        traceback = self.failure.traceback if self.failure else None
        yield call_block(self.spelled, self.output, self.is_error, traceback, self.stdout, is_open)


class Episode(View):
    """Starts the world in a confined process. Close it, or use it in a `with` statement.

    After it has ended, for any reason, its changes can still be seen and verified.
    With `reuse`, the world's and the verifiers' processes go on to serve later episodes.
    """

    def __init__(
        self,
        runner: "Engine",
        world: World,
        *,
        timeout: float | None = None,
        reuse: bool = False,
        cancel: Cancel | None = None,
    ) -> None:
        if not isinstance(world, World):
            raise WorldError(f"An episode needs a World, not {type(world).__name__}.")
        self.runner = runner
        self.world = world
        self.timeout = timeout or world.timeout_seconds
        self.reuse = reuse
        self.steps: list[Step] = []
        self.verdicts: list[Verdict] = []
        self._provided: list[NestedTool] = []
        self._compared: tuple[bytes, Changes] | None = None
        seed = seed_of(world)
        self.connection = Connection(runner, world, seed, reuse or world.reuse, cancel)
        self.tools = self.connection.tools
        try:
            started = self.database()
        except BaseException:
            self.close()
            raise
        self._started = seed if started == seed else started  # Shared, where it can be.
        #: What a verifier gets as `initial_db_path`.
        self.initial = seed or started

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
        """As a function: print what it printed, and return its parsed result or raise."""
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
        step = self.try_call(name, arguments)
        print(step.stdout, end="")
        if step.is_error:
            summary = f"{name} failed." if step.failure and not step.status else step.output
            raise WorldFailed(mask(summary), step.failure)
        return step.value

    def try_call(
        self, name: str, arguments: Mapping[str, Any] | None = None, cancel: Cancel | None = None
    ) -> Step:
        """Call a tool as an agent does. An error is a value."""
        try:
            plain = as_json(arguments)
        except BadResult as error:
            return Step(name, {}, f"Input validation error: {error}", is_error=True)
        parameters = {"name": name, "arguments": plain}
        result, outcome = self.connection.request("tools/call", parameters, self.timeout, cancel)
        step = Step(name, plain, "", True, None, outcome.failure, outcome.stdout + outcome.stderr)
        if not step.failure:
            try:
                self._read_result(step, result, outcome.refusals)
            except (LookupError, TypeError, AttributeError, ValueError):
                step.is_error, step.failure = True, GARBLED
        if step.failure and step.status is None:
            step.output = f"Tool call failed: {step.failure.traceback}"
        step.seconds = outcome.seconds
        self.steps.append(step)
        return step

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
        """The episode's SQLite file, with every committed row."""
        return self.connection.database()

    def changes(self) -> Changes:
        """The rows that differ from when it started."""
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
        self, verifier: Verifier, final_answer: str | None = "", cancel: Cancel | None = None
    ) -> Verdict:
        """Ask whether the verifier's task is done. The episode goes on."""
        verifier = getattr(verifier, "artifact", verifier)  # A name in a notebook.
        if not isinstance(verifier, Verifier):
            raise WorldError(f"verify takes a Verifier, not {type(verifier).__name__}.")
        databases = self.initial, self.database()
        verdict = verify(self.runner, verifier, *databases, final_answer, cancel, self.reuse)
        verdict.after_steps = len(self.steps)
        self.verdicts.append(verdict)
        return verdict

    def provide(self) -> Self:
        """Until it is closed, its tools answer code that calls their names through `kiln.tools`."""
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
        """Answer as `kiln.tools` does. It can be a runner's `stubs`."""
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
