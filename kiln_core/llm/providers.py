"""Where a request goes, and under which model name. All of it comes from the environment."""

import os
import re
from dataclasses import dataclass, field

from kiln_core.base.credentials import variable_name
from kiln_core.base.errors import KilnError, Unavailable

MODELS_VARIABLE = "KILN_NB_MODELS"
KILN_NAME = re.compile(r"[a-z0-9]+(_[a-z0-9]+)+")


class ModelError(KilnError):
    """A model call could not be made, or gave no usable answer."""


class ModelUnavailable(ModelError, Unavailable):
    """Through no fault of the question."""


@dataclass(frozen=True)
class Provider:
    prefix: str
    """Of its variables: PREFIX_API_KEY and PREFIX_BASE_URL."""
    default_url: str | None
    needs_key: bool = True
    models: dict[str, str] = field(default_factory=dict)


def _spelled_as_kiln_does(*models: str) -> dict[str, str]:
    return {re.sub(r"[-.]", "_", model): model for model in models}


PROVIDERS = {
    "openai": Provider(
        "OPENAI",
        "https://api.openai.com/v1",
        models=_spelled_as_kiln_does(
            *("gpt-4o", "gpt-4o-mini", "gpt-4.1", "gpt-4.1-mini", "gpt-4.1-nano"),
            *("gpt-5", "gpt-5-mini", "gpt-5-nano", "gpt-5.1", "gpt-5.2", "gpt-5.4", "gpt-5.5"),
            *("gpt-5.4-mini", "gpt-5.4-nano"),
        ),
    ),
    "anthropic": Provider(
        "ANTHROPIC",
        "https://api.anthropic.com",
        models=_spelled_as_kiln_does(
            *("claude-sonnet-4-6", "claude-sonnet-5", "claude-opus-4-6", "claude-opus-4-7"),
            *("claude-opus-4-8", "claude-opus-5"),
        )
        | {"claude_4_5_haiku": "claude-haiku-4-5-20251001"},
    ),
    "gemini_api": Provider(
        "GEMINI",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        models=_spelled_as_kiln_does(
            *("gemini-2.5-pro", "gemini-2.5-flash", "gemini-2.5-flash-lite"),
            *("gemini-3.5-flash", "gemini-3.5-flash-lite"),
        ),
    ),
    "openrouter": Provider("OPENROUTER", "https://openrouter.ai/api/v1"),
    "ollama": Provider("OLLAMA", "http://localhost:11434", needs_key=False),
    "openai_compatible": Provider("OPENAI_COMPATIBLE", None, needs_key=False),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str
    key_variable: str
    key: str = field(repr=False)

    @property
    def address(self) -> str:
        """For messages, which sandboxed code can read: without a user, password or query."""
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)

    def require_key(self) -> None:
        if PROVIDERS[self.provider].needs_key and not self.key:
            raise ModelUnavailable(
                f"Set {self.key_variable} to call the provider {self.provider!r}."
            )
        if not (self.key.isascii() and self.key.isprintable()):
            raise ModelUnavailable(
                f"{self.key_variable} holds characters that no key has. Set it again."
            )


def route(provider: str, model: str) -> tuple[Endpoint, str]:
    """The endpoint, and the provider's own name for the model."""
    if provider not in PROVIDERS:
        raise ModelError(
            f"There is no provider {provider!r} here. Choose from {', '.join(PROVIDERS)}; the "
            "last reaches any service that speaks OpenAI's API."
        )
    prefix = PROVIDERS[provider].prefix
    if provider == "openai_compatible" and "::" in model:  # Kiln's form: service::model.
        service, model = model.split("::", 1)
        prefix = variable_name(prefix, service)
    url = os.environ.get(f"{prefix}_BASE_URL") or PROVIDERS[provider].default_url
    if not url:
        raise ModelUnavailable(
            f"Set {prefix}_BASE_URL to the service's address, which often ends /v1."
        )
    url = url.strip().rstrip("/")
    if not re.match(r"(?i)https?://", url):
        raise ModelUnavailable(f"{prefix}_BASE_URL must start with http:// or https://.")
    # Services often document the whole path of a request, which the libraries add themselves.
    url = re.sub(r"/v1(/messages)?$" if provider == "anthropic" else r"/chat/completions$", "", url)
    if provider == "ollama":
        url = url.removesuffix("/v1") + "/v1"
    key_variable = f"{prefix}_API_KEY"
    endpoint = Endpoint(provider, url, key_variable, os.environ.get(key_variable, "").strip())
    return endpoint, _model_name(provider, model)


def _model_name(provider: str, model: str) -> str:
    mapped = _mapped_names()
    known = mapped.get(f"{provider}/{model}") or mapped.get(model)
    if known := known or PROVIDERS[provider].models.get(model):
        return known
    # Kiln itself passes an OpenAI-compatible service's names on as they are.
    if KILN_NAME.fullmatch(model) and provider != "openai_compatible":
        raise ModelUnavailable(
            f"{model!r} looks like one of Kiln's model names, and {provider}'s name for it is not "
            f"known here. Set the environment variable {MODELS_VARIABLE}={model}=ITS_NAME "
            "(pairs are separated by commas), or pass the provider's own name as `model`."
        )
    return model


def _mapped_names() -> dict[str, str]:
    mapped = {}
    for pair in filter(str.strip, os.environ.get(MODELS_VARIABLE, "").split(",")):
        kiln_name, _, name = map(str.strip, pair.partition("="))
        if not (kiln_name and name):
            raise ModelUnavailable(
                f"{MODELS_VARIABLE} holds {pair!r}, which is not a pair such as gpt_4_1=gpt-4.1."
            )
        mapped[kiln_name] = name
    return mapped
