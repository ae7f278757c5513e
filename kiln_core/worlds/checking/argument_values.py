"""Sort a solution's arguments into those that its task dictates and those of its own wording."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from kiln_core.store.world_tasks import EFFECTS, Call, TaskData
from kiln_core.worlds.checking.guessing import IS_ID, Guesser, Place, Samples, leaves, name_at
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.solutions import Solved

_DATED = re.compile(r"\d{4}-\d\d-\d\d")
_IS_PROSE = re.compile(r"(?i)(note|message|comment|reason|description|summary|subject|text|body)$")


class ArgumentValues:
    """The values that one task's solution sends to the tools of `start`."""

    def __init__(self, start: Episode, task: TaskData, samples: Samples) -> None:
        self._task, self._samples = task, samples
        self._tools, self._policy = start.tools_by_name(), start.world.system_prompt

    def guesser(self, tool: str) -> Guesser:
        return Guesser(self._tools[tool], self._samples)

    def names_a_row(self, tool: str, place: Place) -> bool:
        name = name_at(place)
        return bool(IS_ID.search(name)) or f"{{{name}}}" in self._tools[tool].path

    def dictated(self, call: Call) -> Iterator[tuple[Place, Any]]:
        """Yield a call's values, less any text that the task leaves to the agent's own wording."""
        name, arguments = call
        for place, value in leaves(arguments) if name in self._tools else ():
            if not self._is_left_open(name, place, value, self._said):
                yield place, value

    def own_words(
        self, solved: Solved, writing: Collection[int]
    ) -> Iterator[tuple[int, Place, str]]:
        """Yield each text that a writing call sends, and that an agent can have read nowhere."""
        seen = [*map(self._task.get, ("task", "user", "system_prompt")), self._policy]
        for position, step in enumerate(solved.steps):
            if position in writing and (tool := self._tools.get(step.name)):
                known = " ".join(map(str, [*seen, tool.description, tool.parameters_schema]))
                for place, value in leaves(step.arguments):
                    if (
                        self._is_left_open(step.name, place, value, known.casefold())
                        and (" " in value.strip() or _IS_PROSE.search(name_at(place).rstrip("s")))
                        and value.encode(errors="replace") not in solved.start
                    ):
                        yield position, place, value
            seen += (value for _, value in leaves(step.value))

    @cached_property
    def _said(self) -> str:
        """All the text of the task but its solution, in lower case."""
        given = {key: v for key, v in self._task.items() if key not in ("solution", EFFECTS)}
        return " ".join(str(value) for _, value in leaves(given)).casefold()

    def _is_left_open(self, tool: str, place: Place, value: Any, known: str) -> bool:
        """Return whether a value is text that neither `known` nor the tool's schema spells out."""
        return isinstance(value, str) and not (
            (value and value.casefold() in known)
            or (value and value.casefold().replace("_", " ") in known)
            or self.names_a_row(tool, place)
            or _DATED.match(value)
            or "enum" in self.guesser(tool).schema_at(place)
        )
