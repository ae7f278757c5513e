"""Adapt a row's arguments for a scorer that needs it. This runs inside the sandbox."""

import inspect
from typing import Any

USAGE_FIELDS = ("input_tokens", "output_tokens", "total_tokens", "cost", "cached_tokens")


class Usage(dict[str, Any]):
    """A message's token counts: a dict as on disk, with the attributes that Kiln's object has."""

    def __getattr__(self, name: str) -> Any:
        if name in self or name in USAGE_FIELDS:
            return self.get(name)
        raise AttributeError(f"usage has no {name!r}; it has {', '.join(USAGE_FIELDS)}")

    def model_dump(self, **_: object) -> dict[str, Any]:
        return dict.fromkeys(USAGE_FIELDS) | self


def call(namespace: dict[str, Any], **arguments: Any) -> Any:
    for message in arguments.get("trace") or ():
        if isinstance(message, dict) and isinstance(message.get("usage"), dict):
            message["usage"] = Usage(message["usage"])
    return namespace["score"](**arguments)


def call_wrapped(namespace: dict[str, Any], **arguments: Any) -> Any:
    """Call a decorated or reassigned `score`, whose parameters are known only once it loads."""
    declared = inspect.signature(namespace["score"]).parameters
    return call(namespace, **{name: arguments[name] for name in arguments if name in declared})
