"""Turn whatever was given as the model into a way to ask it, from any thread."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kiln_core.base.background import BackgroundLoop, shared_loop
from kiln_core.base.chat_messages import Message
from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Asker
from kiln_core.llm.client import ModelClient, with_retries
from kiln_core.llm.exchange import ModelReply, ModelRequest
from kiln_core.rollouts.conversation import Speakers
from kiln_core.rollouts.endpoint import OpenAIEndpoint, ProviderModel
from kiln_core.rollouts.strands_models import StrandsAdapter
from kiln_sandbox import Cancel

REQUEST_SECONDS = 600
"""How long one reply may take, and how long a busy service is waited for."""

Send = Callable[[ModelRequest], Awaitable[ModelReply]]
Begin = Callable[[Any, Cancel], Speakers]
"""A function that readies the model for one conversation about a task."""


@dataclass(frozen=True)
class AgentModel:
    """The model of a run. It can be pickled, and holds no key."""

    source: OpenAIEndpoint | ProviderModel | Callable[[Any], Any]
    """An endpoint, or a function that makes a Strands model for a task."""
    described: dict[str, Any]
    """The model's name and settings, by which a resume knows it."""
    retries: int

    @property
    def name(self) -> str:
        return str(self.described.get("model_id") or "model")

    @property
    def variables(self) -> list[str]:
        return [] if callable(self.source) else self.source.variables

    @contextmanager
    def open(self) -> Iterator[Begin]:
        """Yield a function that begins conversations, which share one pool of connections."""
        source = self.source
        if callable(source):
            # The user's model may block, or call our tools, so it stays off the shared loop.
            with closing(BackgroundLoop("kiln-users-model")) as own_loop:
                yield lambda task, cancel: Speakers(
                    partial(_ask, own_loop, _StrandsSender(source, task, self.retries), {}, cancel)
                )
            return
        endpoint, name = source.route()
        loop, client = shared_loop(), ModelClient(endpoint)
        send = partial(client.send, name, seconds=REQUEST_SECONDS, retries=self.retries)
        try:
            yield lambda task, cancel: Speakers(partial(_ask, loop, send, source.params, cancel))
        finally:
            loop.wait(client.close())


def _ask(
    loop: BackgroundLoop,
    send: Callable[[ModelRequest], Any],
    settings: Mapping[str, Any],
    cancel: Cancel,
    messages: Sequence[Message],
    tools: Sequence[Message],
    asker: Asker,
) -> ModelReply:
    future = loop.submit(send(ModelRequest(messages, asker, tools, settings)))
    cancel.attach(future.cancel)
    try:
        while not future.done():
            with suppress(TimeoutError):  # Windows hears an interrupt only between waits.
                future.exception(0.2)
        reply: ModelReply = future.result()
        return reply
    finally:
        cancel.detach(future.cancel)
        future.cancel()  # An interrupt must not leave it running.


class _StrandsSender:
    """A sender that makes its model on the loop, so that two are never made at once."""

    def __init__(self, make: Callable[[Any], Any], task: Any, retries: int) -> None:
        self._make, self._task, self._retries = make, task, retries
        self._speaker: StrandsAdapter | None = None

    async def __call__(self, request: ModelRequest) -> ModelReply:
        self._speaker = self._speaker or StrandsAdapter(_checked(self._make(self._task)))
        send = partial(self._speaker.reply, request)
        return await with_retries(send, REQUEST_SECONDS, self._retries)


def agent_model(
    model: Any, params: Mapping[str, Any] | None, retries: int, first_task: Callable[[], Any]
) -> AgentModel:
    """Check a model and its key. A function is tried once, to learn its model's settings."""
    if isinstance(model, str):
        model = ProviderModel(model.strip())
    if isinstance(model, OpenAIEndpoint | ProviderModel):
        model = replace(model, params={**model.params, **(params or {})})
        endpoint, name = model.route()
        endpoint.require_key()
        endpoint.secrets()
        described = {"model_id": model.model, "params": model.params}
        if name != model.model:
            described["known_as"] = name
        return AgentModel(model, described, retries)
    if params:
        raise KilnError("A Strands model has its own settings, so leave out params.")
    make = _maker(model)
    settings = None if (task := first_task()) is None else _checked(make(task)).get_config()
    return AgentModel(make, dict(settings) if isinstance(settings, dict) else {}, retries)


def _maker(model: Any) -> Callable[[Any], Any]:
    if is_strands_model(model):
        return lambda task: model
    if not callable(model):
        raise KilnError(
            'The model is "provider:name", OpenAIEndpoint(name, url), a Strands model, or a '
            f"function that makes one for each task. It is a {type(model).__name__}."
        )
    try:
        inspect.signature(model).bind()
    except TypeError:
        return lambda task: model(task)
    return lambda task: model()


def is_strands_model(model: Any) -> bool:
    models = sys.modules.get("strands.models")  # Whoever holds one has imported Strands.
    return models is not None and isinstance(model, models.Model)


def _checked(model: Any) -> Any:
    if not is_strands_model(model):
        raise KilnError(
            "The function must make a Strands model, such as ScriptedModel([...]), and it made "
            f"a {type(model).__name__}."
        )
    return model
