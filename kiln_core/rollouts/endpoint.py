"""A model at any address that speaks OpenAI's Chat Completions API."""

import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from strands.models import Model

from kiln_core.base.credentials import Secrets, mask_library_logs, password_in
from kiln_core.llm.providers import Endpoint, ModelError
from kiln_core.llm.wire import OpenAIWire
from kiln_core.rollouts.replies import checked_reply

REQUEST_SECONDS = 600
REQUEST_RETRIES = 2


@dataclass(frozen=True)
class OpenAIEndpoint:
    """`key_variable` names the environment variable that holds the key. Without it none is sent.

    `params` go into each request as they are, such as {"temperature": 0.7}.
    """

    model: str
    url: str
    key_variable: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if password_in(self.url):
            raise ModelError("Keep the password out of the address: name it with key_variable.")
        if not re.match(r"https?://[^/?#\s]", self.url):
            raise ModelError(
                f"The model's address must start with http:// or https://, as in "
                f"http://localhost:8000/v1, and it is {self.url!r}."
            )
        if self.key_variable and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_variable):
            raise ModelError("Give the NAME of the variable that holds the key, not the key.")
        if taken := {"model", "messages", "tools", "stream"} & self.params.keys():
            raise ModelError(f"The parameter {min(taken)!r} is set for each request. Leave it out.")

    def resolved(self) -> Endpoint:
        """With its key, which is masked from now on."""
        name = self.key_variable or ""
        key = os.environ.get(name, "").strip()
        if name and not key:
            raise ModelError(f"The model's key should be in {name}, which is not set.")
        endpoint = Endpoint("openai_compatible", self.url, name, key)
        endpoint.require_key()
        Secrets().add(name, key)
        return endpoint

    @asynccontextmanager
    async def models(self) -> AsyncIterator[Callable[..., Model]]:
        """Makes models that share one pool of connections. Strands would make one a request."""
        from strands.models.openai import OpenAIModel

        class CheckedModel(OpenAIModel):
            def format_request(self, *given: Any, **named: Any) -> dict[str, Any]:
                return _sent_as_it_is(super().format_request(*given, **named))

            def _format_non_streaming_response(self, response: Any) -> list[Any]:
                return super()._format_non_streaming_response(checked_reply(response))

        wire = OpenAIWire(self.resolved())
        mask_library_logs()
        client = wire.client.with_options(max_retries=REQUEST_RETRIES, timeout=REQUEST_SECONDS)
        params = {"extra_body": dict(self.params), "extra_headers": wire.headers}
        try:
            yield lambda _: CheckedModel(client, model_id=self.model, params=params, stream=False)
        finally:
            await wire.close()


def _sent_as_it_is(request: dict[str, Any]) -> dict[str, Any]:
    """The library walks each message and schema against its type hints, which takes longer than
    all the rest of a turn. `extra_body` is not walked, and wins. Strands looks for a first tool.
    """
    bulk = {name: request[name] for name in ("messages", "tools")}
    extra = request["extra_body"] | bulk
    return request | {"messages": [], "tools": bulk["tools"][:1], "extra_body": extra}
