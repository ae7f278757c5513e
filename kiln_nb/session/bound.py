"""What a notebook's names are bound to."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar, Unpack

from kiln_core import agents, authoring
from kiln_core.authoring.gathering import named_files
from kiln_core.base.errors import KilnError
from kiln_core.calls.printing import StreamPrinter
from kiln_nb import display
from kiln_nb.display.cards import parameters_of
from kiln_nb.options import cell_line, grant_flags
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core import CallResult, Project, Runner
    from kiln_core.report import Report
    from kiln_core.rollouts import Transcript
    from kiln_core.scoring.options import ScoreOptions
    from kiln_core.store import Artifact, SaveResult
    from kiln_nb.session.grants import Key, OwnGrants

T = TypeVar("T")


class SessionState(Protocol):
    """The part of a Session that a bound name reads."""

    project: Project | None
    runner: Runner
    defined: dict[Key, Bound]
    own_grants: OwnGrants

    @property
    def cell_number(self) -> int: ...

    def find(self, name: str, kind: str | None = None) -> Artifact: ...


class _ArtifactDoc:
    """A descriptor that makes `name?` show the artifact's description, and not the class's."""

    def __init__(self, of_class: str) -> None:
        self.of_class = of_class

    def __get__(self, bound: BoundTool | None, owner: type) -> str:
        return self.of_class if bound is None else bound.documentation()


class Bound:
    """An artifact in a session. `last` is the latest call's whole result, even if it failed."""

    def __init__(self, session: SessionState, kind: str, key: str, artifact: Any = None) -> None:
        """Bind `artifact`, or without one whichever version is current in the open project."""
        self.session, self.kind, self.key = session, kind, key
        self.last: Any = None
        self.saved: SaveResult[Any] | None = None
        self._own = artifact
        self._project = session.project
        self._warned: set[tuple[int, str]] = set()
        self._compared_in_cell: int | None = None

    @property
    def artifact(self) -> Any:
        if self._own is not None:
            return self._own
        assert self._project
        if self.session.project is None or self.session.project.path != self._project.path:
            raise KilnError(
                f"{self.key} belongs to {self._project.folder}, which is no longer open."
            )
        return self._project.collection(self.kind)[self.key]

    @property
    def is_saved(self) -> bool:
        return self._own is None or self._own.path is not None

    def follow_project(self) -> None:
        """From now on run the current version, and not the code of its cell."""
        self._own, self._project = None, self.session.project

    def facts(self) -> dict[str, str]:
        """Return the rows that only this kind's card has."""
        return {}

    def flags(self) -> dict[str, object]:
        """Return the flags, beyond the common ones, of a cell that would define the artifact."""
        return {}

    def cell(self, code: str | None = None, base: str = "") -> str:
        """Return a cell that defines the artifact. With no `code` or `base`, it changes nothing."""
        artifact, session = self.artifact, self.session
        flags = {
            "--save": self.is_saved,
            "--from": base or (self.is_saved and artifact.id),
            **self.flags(),
            "--uses": ",".join(self._uses()),
            "--with": named_files(artifact),
            "--timeout": artifact.own_timeout,
            "--reuse": artifact.reuse,
            **grant_flags(session.own_grants.of_cell(artifact)),
        }
        line = cell_line(f"%%kiln_{self.kind}", self.key, flags)
        return "\n".join([line, (code or artifact.code).rstrip("\r\n")])

    def _uses(self) -> list[str]:
        """Return the tools for --uses: names if they give the same allowlist, and otherwise ids."""
        artifact = self.artifact
        names: list[str] = self.session.runner.catalog.names(artifact)
        if any("::" in name for name in names):
            return [*artifact.tool_allowlist, *artifact.uses]
        return names

    def finish(self, result: CallResult) -> None:
        """End a call as a function would: warn, and raise if it failed."""
        self.last = result
        display.show_figures(result.figures)
        for warning in [*result.warnings, *self._overtaken()]:
            once_a_cell = self.session.cell_number, warning
            if once_a_cell not in self._warned:
                self._warned.add(once_a_cell)
                print(f"Warning: {mask(warning)}", file=sys.stderr)
        result.raise_for_failure()

    def _overtaken(self) -> list[str]:
        """Warn if the saved files have changed since the cell whose code this name runs."""
        session, mine = self.session, self._own
        is_its_cells = session.defined.get((self.kind, self.key)) is self
        if not (is_its_cells and self.is_saved and session.project) or mine.is_archived:
            return []
        if self._compared_in_cell == session.cell_number:
            return []
        self._compared_in_cell = session.cell_number
        try:
            saved = session.project.collection(self.kind).by_id(mine.id)
        except KilnError as error:
            return [f"{self.key} runs its cell's code, but its saved files are broken: {error}"]
        if saved is None:
            change = "its saved version is gone. Run the cell to save it again."
        elif saved.is_archived or saved.behaviour() != mine.behaviour():
            change = f"the saved {self.kind} has changed since. See it with %kiln_edit {self.key}"
        else:
            return []
        return [f"{self.key} runs its cell's code, but {change}"]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.key}{'' if self.is_saved else ', a draft'}>"

    def card(self) -> display.CardBuilder:
        """Describe the artifact, with its code and the warnings of its last call."""
        warnings = getattr(self.last, "warnings", [])
        return display.card(self.artifact, self.session.runner, self.facts(), warnings)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        try:
            return self.card().bundle()
        except KilnError as error:  # Its files have been broken or removed since it was bound.
            return display.CardBuilder(
                self.key, [(self.kind, "muted")], warnings=[str(error)]
            ).bundle()


class _Callable(Bound):
    """A name that takes arguments as its entry point does, and shows them to `?` and Shift+Tab."""

    @property
    def __signature__(self) -> inspect.Signature:
        artifact = self.artifact
        return authoring.signature_of(artifact.code, artifact.entry_point)

    def debug(self, /, *values: Any, **arguments: Any) -> Any:
        """Run one call in this process, under the debugger, and return its result as JSON values.

        It stops at each `breakpoint()`, or else at the first line. Only code typed here may run so.
        """
        from bdb import BdbQuit

        from IPython.core.debugger import Pdb

        from kiln_core.testing.run.debugging import debug_call

        named = self._by_name(values, arguments)
        with suppress(BdbQuit):
            return debug_call(self.session.runner, self.artifact, named, Pdb().set_trace)

    def _wait(self, call: Callable[..., T], /, *values: Any, **named: Any) -> T:
        """Make a call. An interrupt shows none of our frames, and leaves nothing in `last`."""
        try:
            return call(*values, **named)
        except KeyboardInterrupt as interrupt:
            self.last = None
            notes = getattr(interrupt, "__notes__", [])  # The line that was running.
        raise KeyboardInterrupt("\n".join([f"{self.key} was stopped.", *notes]))

    def _printing(self, call: Callable[..., T], /, *values: Any, **named: Any) -> T:
        """Make a call whose printed text appears in the cell as it runs."""
        with closing(StreamPrinter(self.session.runner.limits.printed_chars)) as printer:
            return self._wait(call, *values, on_print=printer, **named)

    def _by_name(self, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if not values:
            return named
        signature = self.__signature__
        try:
            signature.bind_partial(*values, **named)
        except TypeError as error:
            raise KilnError(f"{self.key}{signature}: {error}") from None
        return dict(zip(signature.parameters, values, strict=False)) | named


class BoundTool(_Callable):
    __doc__ = _ArtifactDoc("A tool. A call runs in the sandbox, and returns what a model gets.")

    def __call__(self, /, *values: Any, **arguments: Any) -> str:
        call = self.session.runner.call
        return self._output(self._printing(call, self.artifact, self._by_name(values, arguments)))

    async def acall(self, /, *values: Any, **arguments: Any) -> str:
        """Make the same call, for use with `await` and `asyncio.gather`."""
        runner = self.session.runner
        named = self._by_name(values, arguments)
        with closing(StreamPrinter(runner.limits.printed_chars)) as printer:
            result = await runner.acall(self.artifact, named, on_print=printer)
        return self._output(result)

    def ask(
        self, question: str, model: Any, tools: Iterable[Any] = (), **options: Any
    ) -> Transcript:
        """Put a question to a model, such as "ollama:qwen3", that may call this tool.

        `tools` are others that it may call. The options are `params`, `system_prompt` and the
        limits of `rollout`. `last` is then the model's last call of this tool.
        """
        from kiln_core.rollouts import ask

        tool, runner = self.artifact, self.session.runner
        offered = [tool, tools] if isinstance(tools, str | Bound) else [tool, *tools]
        said = self._wait(ask, runner, model, question, tools=offered, **options)
        own = (call for call in reversed(said.calls) if call and call.artifact.key == tool.key)
        self.last = next(own, None)
        return said

    def _output(self, result: CallResult) -> str:
        self.finish(result)
        assert result.output is not None
        return result.output

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of its parameters."""
        schema: dict[str, Any] = self.artifact.own_copy().parameters_schema
        return schema

    def as_function(self) -> Callable[..., Any]:
        """Return a typed function that Pydantic AI, Strands and LangChain accept as a tool."""
        return agents.as_function(self.session.runner, self.artifact)

    # A framework that is handed the name itself asks for one of these two first.
    @property
    def __name__(self) -> NoReturn:
        raise AttributeError(self._not_for_agents())

    def __iter__(self) -> NoReturn:
        raise TypeError(self._not_for_agents())

    def _not_for_agents(self) -> str:
        return f"{self.key} is a notebook's tool. Give an agent {self.key}.as_function() instead."

    def as_openai(self, responses: bool = False) -> dict[str, Any]:
        """Return its definition for OpenAI's Chat Completions API, or the Responses API."""
        return agents.as_openai(self.artifact, responses=responses)

    def as_anthropic(self) -> dict[str, Any]:
        """Return its definition for Anthropic's Messages API."""
        return agents.as_anthropic(self.artifact)

    def documentation(self) -> str:
        tool = self.artifact
        rows = [f"    {each.name}: {each.description or each.type}" for each in parameters_of(tool)]
        return mask("\n".join([tool.tool_description, *(["", "Args:", *rows] if rows else [])]))


class BoundScorer(_Callable):
    """A scorer. A call runs in the sandbox, and returns its scores by key."""

    def __call__(self, /, *values: Any, **arguments: Any) -> dict[str, Any]:
        score = self.session.runner.score
        result = self._printing(score, self.artifact, **self._by_name(values, arguments))
        self.finish(result)
        scores: dict[str, Any] = result.scores
        return scores

    def score_rows(
        self,
        rows: Any,
        *,
        also: Iterable[Any] = (),
        ray: str | bool | None = None,
        **options: Unpack[ScoreOptions],
    ) -> Report:
        """Score a frame, a file, a task's runs or an iterable of dicts. `also`: more scorers.

        The options are those of `Runner.score_rows`.
        """
        return self.session.runner.score_rows([self, *also], rows, ray=ray, **options)

    def facts(self) -> dict[str, str]:
        scorer = self.artifact
        return {
            "Scores": ", ".join(f"{key} ({type})" for key, type in scorer.score_keys.items()),
            "Eval": " / ".join(scorer.scope),
            "Reference": ", ".join(scorer.reference_keys),
        }

    def flags(self) -> dict[str, object]:
        scorer = self.artifact
        scores = ",".join(f"{name}:{type}" for name, type in scorer.scores.items())
        return {"--scores": scores, "--task": scorer.task, "--eval": scorer.eval}
