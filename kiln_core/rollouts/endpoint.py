"""The models that our own client reaches: a provider's by name, or any at an address."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kiln_core.base.credentials import password_in
from kiln_core.base.errors import Misconfigured
from kiln_core.llm.providers import PROVIDERS, Endpoint, ModelError, route, variables_for


@dataclass(frozen=True)
class OpenAIEndpoint:
    """A model at any address that speaks OpenAI's Chat Completions API.

    `key_variable` names the environment variable that holds the key. Without it none is sent.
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
        _check_params(self.params)

    @property
    def variables(self) -> list[str]:
        return [self.key_variable] if self.key_variable else []

    def route(self) -> tuple[Endpoint, str]:
        """Return the endpoint with its key, and the name to ask it for."""
        name = self.key_variable or ""
        key = os.environ.get(name, "").strip()
        if name and not key:
            raise Misconfigured(f"The model's key should be in {name}, which is not set.")
        url = self.url.rstrip("/").removesuffix("/chat/completions")
        return Endpoint("openai_compatible", url, name, key), self.model


@dataclass(frozen=True)
class ProviderModel:
    """A model that is written "provider:name", whose address and key are in the environment."""

    model: str
    params: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        provider, _, name = self.model.partition(":")
        if not name.strip() or provider not in PROVIDERS:
            raise ModelError(
                f'Write the model as "provider:name", such as "openai:gpt-4.1" or "ollama:qwen3", '
                f"not {self.model!r}. The providers are {', '.join(PROVIDERS)}. For a server of "
                "your own, give OpenAIEndpoint(name, url) (--url)."
            )
        _check_params(self.params)

    @property
    def variables(self) -> list[str]:
        return variables_for(*self.model.split(":", 1))

    def route(self) -> tuple[Endpoint, str]:
        """Return the endpoint with its key, and the name to ask it for."""
        return route(*self.model.split(":", 1))


def _check_params(params: Mapping[str, Any]) -> None:
    try:
        json.dumps(dict(params), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f'params must be JSON, as in {{"temperature": 0.7}}: {error}.') from None
    if taken := {"model", "messages", "tools", "stream"} & params.keys():
        raise ModelError(f"The parameter {min(taken)!r} is set for each request. Leave it out.")
    if params.get("n", 1) != 1:
        raise ModelError("Only the first of n replies would be used. For repeats, give k.")
