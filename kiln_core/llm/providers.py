"""Find where a request goes, and under which model name. All of it comes from the environment."""

import json
import os
import re
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from urllib.parse import urlsplit

from kiln_core.base.credentials import Secrets, variable_name
from kiln_core.base.errors import KilnError, Misconfigured

MODELS_VARIABLE = "KILN_NB_MODELS"
CONCURRENCY_VARIABLE = "KILN_NB_MODEL_CONCURRENCY"
KILN_NAME = re.compile(r"[a-z0-9]+(_[a-z0-9]+)+")
OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class ModelError(KilnError):
    """A model call could not be made, or gave no usable answer."""


@dataclass(frozen=True)
class Provider:
    key_variable: str
    url_variable: str
    default_url: str | None
    needs_key: bool = True
    url_ending: str = ""
    """What is added to an address that does not end with it."""


def _provider(prefix: str, url: str | None, needs_key: bool = True, ending: str = "") -> Provider:
    return Provider(f"{prefix}_API_KEY", f"{prefix}_BASE_URL", url, needs_key, ending)


# The names of the providers, and of the variables that Kiln has for them, are Kiln's.
PROVIDERS = {
    "openai": _provider("OPENAI", "https://api.openai.com/v1"),
    "anthropic": _provider("ANTHROPIC", "https://api.anthropic.com"),
    "gemini_api": _provider("GEMINI", "https://generativelanguage.googleapis.com/v1beta/openai"),
    "openrouter": _provider("OPENROUTER", "https://openrouter.ai/api/v1"),
    "groq": _provider("GROQ", "https://api.groq.com/openai/v1"),
    "fireworks_ai": _provider("FIREWORKS", "https://api.fireworks.ai/inference/v1"),
    "together_ai": _provider("TOGETHERAI", "https://api.together.xyz/v1"),
    "cerebras": _provider("CEREBRAS", "https://api.cerebras.ai/v1"),
    "featherless_ai": _provider("FEATHERLESS_AI", "https://api.featherless.ai/v1"),
    "huggingface": _provider("HUGGINGFACE", "https://router.huggingface.co/v1"),
    "siliconflow_cn": Provider(
        "SILICONFLOW_CN_API_KEY", "SILICONFLOW_BASE_URL", "https://api.siliconflow.cn/v1"
    ),
    "azure_openai": Provider(
        "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", None, url_ending="/openai/v1"
    ),
    "ollama": _provider("OLLAMA", "http://localhost:11434", False, "/v1"),
    "docker_model_runner": _provider(
        "DOCKER_MODEL_RUNNER", "http://localhost:12434/engines/llama.cpp", False, "/v1"
    ),
    "openai_compatible": _provider("OPENAI_COMPATIBLE", None, False),
}


@dataclass(frozen=True)
class Endpoint:
    """A service's address, with the key that is sent to it."""

    provider: str
    url: str
    key_variable: str
    key: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def address(self) -> str:
        """The address without a user, password or query, since sandboxed code may read it."""
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)

    def require_key(self) -> None:
        if PROVIDERS[self.provider].needs_key and not self.key:
            raise Misconfigured(f"Set {self.key_variable} to call the provider {self.provider!r}.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise Misconfigured(
                f"{self.key_variable} holds characters that no key has. Set it again."
            )

    def secrets(self) -> Secrets:
        """Return the key and any password in the address, which are masked from now on."""
        secrets = Secrets()
        secrets.add(self.key_variable, self.key)
        secrets.add_from_url(self.url)
        return secrets


def route(provider: str, model: str) -> tuple[Endpoint, str]:
    """Return the endpoint for a model, and the provider's own name for that model."""
    settings, model = _settings_for(provider, model)
    url = os.environ.get(settings.url_variable) or settings.default_url
    if not url:
        raise Misconfigured(
            f"Set {settings.url_variable} to the service's address, which often ends /v1."
        )
    url = url.strip().rstrip("/")
    if not re.match(r"(?i)https?://", url):
        raise Misconfigured(f"{settings.url_variable} must start with http:// or https://.")
    try:
        _ = urlsplit(url).port
    except ValueError:
        raise Misconfigured(f"{settings.url_variable} is not a valid address.") from None
    # Services often document the whole path of a request, which the client adds itself.
    url = re.sub(r"/v1(/messages)?$" if provider == "anthropic" else r"/chat/completions$", "", url)
    url = url.removesuffix(settings.url_ending) + settings.url_ending
    named = OPENAI_HEADERS.items() if provider == "openai" else ()
    headers = tuple((header, os.environ[name]) for header, name in named if os.environ.get(name))
    key = os.environ.get(settings.key_variable, "").strip()
    endpoint = Endpoint(provider, url, settings.key_variable, key, headers)
    return endpoint, _model_name(provider, model)


def variables_for(provider: str, model: str) -> list[str]:
    """List the environment variables that `route` reads for one model."""
    settings, _ = _settings_for(provider, model)
    headers = OPENAI_HEADERS.values() if provider == "openai" else ()
    return [MODELS_VARIABLE, settings.key_variable, settings.url_variable, *headers]


def variables_in_use() -> list[str]:
    """List the variables of every service that has one set here, for work on another machine.

    An address and a key travel as a pair, or one machine's key could go to the other's address.
    """
    pairs = [(each.key_variable, each.url_variable) for each in PROVIDERS.values()]
    for name in os.environ:
        if service := re.fullmatch("(OPENAI_COMPATIBLE_.+)_(API_KEY|BASE_URL)", name):
            pairs.append((f"{service[1]}_API_KEY", f"{service[1]}_BASE_URL"))
    used = [name for pair in pairs if os.environ.keys() & pair for name in pair]
    return [MODELS_VARIABLE, CONCURRENCY_VARIABLE, *OPENAI_HEADERS.values(), *used]


def _settings_for(provider: str, model: str) -> tuple[Provider, str]:
    if provider not in PROVIDERS:
        raise Misconfigured(
            f"There is no provider {provider!r} here. Choose from {', '.join(PROVIDERS)}; the "
            "last reaches any service that speaks OpenAI's API."
        )
    if provider == "openai_compatible" and "::" in model:  # Kiln's form: service::model.
        service, model = model.split("::", 1)
        return _provider(variable_name("OPENAI_COMPATIBLE", service), None, False), model
    return PROVIDERS[provider], model


@cache
def kiln_models() -> dict[str, dict[str, str]]:
    """Load each provider's names for Kiln's models, which `python dev.py models` writes."""
    text = files(__package__).joinpath("kiln_models.json").read_text("utf-8")
    names: dict[str, dict[str, str]] = json.loads(text)["providers"]
    return names


def _model_name(provider: str, model: str) -> str:
    mapped = _mapped_names()
    known = mapped.get(f"{provider}/{model}") or mapped.get(model)
    if known := known or kiln_models().get(provider, {}).get(model):
        return known
    # Kiln itself passes an OpenAI-compatible service's names on as they are.
    if KILN_NAME.fullmatch(model) and provider != "openai_compatible":
        others = [each for each in PROVIDERS if model in kiln_models().get(each, {})]
        elsewhere = f" Kiln offers it through {', '.join(others)}." if others else ""
        raise Misconfigured(
            f"{model!r} looks like one of Kiln's model names, and {provider}'s name for it is not "
            f"known here.{elsewhere} Set the environment variable {MODELS_VARIABLE}={model}="
            "ITS_NAME (pairs are separated by commas), or pass the provider's own name as `model`."
        )
    return model


def _mapped_names() -> dict[str, str]:
    mapped = {}
    for pair in filter(str.strip, os.environ.get(MODELS_VARIABLE, "").split(",")):
        kiln_name, _, name = map(str.strip, pair.partition("="))
        if not (kiln_name and name):
            raise Misconfigured(
                f"{MODELS_VARIABLE} holds {pair!r}, which is not a pair such as gpt_4_1=gpt-4.1."
            )
        mapped[kiln_name] = name
    return mapped
