"""Turn whatever was given as `user=` into a simulated user for each conversation."""

import inspect
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from kiln_core.base.chat_messages import Message, text_of, without_thinking
from kiln_core.base.errors import KilnError, Misconfigured, Unavailable
from kiln_core.base.faults import Fault, fault_of_request
from kiln_core.rollouts.conversation import Ask
from kiln_core.rollouts.endpoint import OpenAIEndpoint
from kiln_core.rollouts.models import AgentModel, Begin, agent_model, is_strands_model
from kiln_core.rollouts.resuming import agent_conditions
from kiln_core.rollouts.user import MAX_TURNS, STOP, User
from kiln_core.rows.stamps import Condition, Conditions
from kiln_core.worlds.tasks import WorldTask
from kiln_sandbox import Cancel

INSTRUCTION = "user"
"""The key of a task, or the column of a row, that holds the user's private instruction."""
PROMPT = f"""\
You play a person who is chatting with an assistant. Write only that person's next message.

Who you are and what you want:
{{instruction}}

The assistant cannot see this. Say things in your own words, briefly, and give a detail only when \
it is needed. If you are asked for something that is not written above, say that you do not know. \
Once you have all that you came for, or it is clear that you cannot get it, reply with just \
{STOP}. The assistant never gets that message, so do not use it to confirm anything."""
BEGIN, SILENCE = "(The chat opens. You write first.)", "(The assistant says nothing.)"
KINDS = (
    'The user is a model, such as "openai:gpt-4.1", a list of texts, a function of (instruction, '
    "messages) that returns its next text, or a function that makes one of the last two or a "
    "Strands model for a task."
)

Meet = Callable[[Any, Cancel], User]
"""A function that makes the user for one conversation about a task."""


@dataclass(frozen=True)
class SimulatedUser:
    """The user of a run. It can be pickled, and holds no key."""

    given: Any
    model: AgentModel
    """An endpoint, or else the way to ask any Strands model that `given` is or makes."""
    max_turns: int

    @classmethod
    def of(cls, given: Any, max_turns: int | None, retries: int) -> Self:
        """Check a user, and its key if it is a model."""
        if isinstance(given, str | OpenAIEndpoint):
            model = agent_model(given, None, retries, lambda: None)
        else:
            model = AgentModel(lambda made: made, {}, retries)
            if not callable(given) or inspect.iscoroutinefunction(given):
                _check(given)
        return cls(given, model, max_turns or MAX_TURNS)

    def conditions(self) -> Conditions:
        """Describe the user, for a resume to compare."""
        given, settings = self.given, self.model.described
        if is_strands_model(given):
            settings = given.get_config()
        known = [each.value for each in agent_conditions(given).values()]
        return {
            "the simulated user": Condition(repr([known, _plain(settings)])),
            "max_turns": Condition(str(self.max_turns), "text"),
        }

    @contextmanager
    def open(self) -> Iterator[Meet]:
        """Yield a function that makes users, who share one pool of connections."""
        with self.model.open() as begin:
            yield partial(self._meet, begin, threading.Lock())

    def _meet(self, begin: Begin, making: threading.Lock, task: Any, cancel: Cancel) -> User:
        made, instruction = self.given, instruction_in(task)
        if callable(made) and not _takes(made, 2, only=True):
            with making:  # As for the agent's, the author's function never runs twice at once.
                made = _check(made() if _takes(made, 0) else made(task))
        usage: Counter[str] = Counter()
        if isinstance(made, list | tuple):
            lines = iter(made)
            return User(lambda dialogue: next(lines, None), self.max_turns)
        if callable(made):
            return User(partial(_call, made, instruction), self.max_turns)
        ask = begin(made, cancel).ask
        is_script = is_strands_model(made) and hasattr(made, "turns")
        return User(partial(_ask, ask, instruction, usage, is_script), self.max_turns, usage)


def instruction_in(task: Any) -> str:
    """Return the private instruction of a WorldTask or a row, or nothing if it has none."""
    text = (task.data if isinstance(task, WorldTask) else task).get(INSTRUCTION)
    return text if isinstance(text, str) else ""


def _takes(function: Any, count: int, only: bool = False) -> bool:
    """Return whether a function takes `count` arguments and, with `only`, no fewer."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return not (only and _takes(function, count - 1))


def _check(user: Any) -> Any:
    if isinstance(user, list | tuple):
        if not user or not all(isinstance(line, str) and line.strip() for line in user):
            raise KilnError(f"The user's script is a list of one or more texts, not {user!r:.60}.")
    elif inspect.iscoroutinefunction(user):
        raise KilnError(
            "The user's function cannot be async. Write it with def: each conversation has a "
            "thread of its own, so it may wait."
        )
    elif not (is_strands_model(user) or (callable(user) and _takes(user, 2))):
        raise KilnError(f"{KINDS} Here it is a {type(user).__name__}.")
    return user


def _call(function: Any, instruction: str, dialogue: list[Message]) -> str | None:
    text = function(instruction, dialogue)
    if not isinstance(text, str | None):
        raise KilnError(f"The user's function must return text or None, not {text!r:.60}.")
    return text or None


def _ask(
    ask: Ask, instruction: str, usage: Counter[str], is_script: bool, dialogue: list[Message]
) -> str | None:
    """Ask the user's model. Whatever goes wrong with it is no fault of the agent's."""
    if not (instruction or dialogue or is_script):
        raise KilnError(f'There is nothing to tell the user: "{INSTRUCTION}" is empty.')
    reply = ask(_as_the_user_sees(instruction, dialogue), (), "opening")
    usage.update(reply.usage)
    if reply.problem:
        is_setup = fault_of_request(reply.problem, "opening") is Fault.SETUP
        raise (Misconfigured if is_setup else Unavailable)(
            f"The simulated user's model failed. {reply.explanation}"
        )
    text = without_thinking(text_of(reply.message or {}))
    if not (text.strip() or is_script):
        raise Unavailable("The simulated user's model gave an empty reply.")
    return text or None


def _as_the_user_sees(instruction: str, dialogue: Sequence[Message]) -> list[Message]:
    """Swap the roles, since a model always writes as the assistant."""
    wants = instruction or "You want what your first message asks for."
    messages = [{"role": "system", "content": PROMPT.format(instruction=wants)}]
    if not dialogue or dialogue[0]["role"] == "user":
        messages.append({"role": "user", "content": BEGIN})
    for each in dialogue:
        role = "assistant" if each["role"] == "user" else "user"
        messages.append({"role": role, "content": each["content"].strip() or SILENCE})
    return messages


def _plain(settings: Any) -> str:
    return json.dumps(settings, default=lambda value: type(value).__name__, sort_keys=True)
