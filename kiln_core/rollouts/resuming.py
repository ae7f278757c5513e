"""What a resumed rollout must find unchanged, besides its settings and each task's version."""

import re
import sys
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from kiln_core.batch.packages import modules_used
from kiln_core.rollouts.endpoint import OpenAIEndpoint, ProviderModel
from kiln_core.rows.stamps import Condition, Conditions
from kiln_core.store import Verifier, World
from kiln_core.worlds.episode import Episode

_NAMES_A_KEY = re.compile(r"(?i)(key|token|secret|password)$")


def agent_conditions(model: Any) -> Conditions:
    """Describe where the model is, or the code that makes or scripts it."""
    if isinstance(model, str):
        return {"the model's address": Condition(ProviderModel(model.strip()).route()[0].address)}
    if isinstance(model, OpenAIEndpoint):
        return {"the model's address": Condition(model.url.partition("?")[0].rstrip("/"))}
    return {"the agent": Condition(repr(_outline(model, set())))}


def used_by(world: World, verifier: Verifier, episode: Episode | None) -> tuple[str, ...]:
    """Name the libraries that a world and a verifier import. With no episode, none was started."""
    codes = (code for each in (world, verifier) for code in (each.code, *each.carried.sources))
    stated = (name for code in codes for name in modules_used(code))
    editable = [*episode.connection.process.editable_imports] if episode else []
    for verdict in episode.verdicts if episode else ():
        editable += verdict.editable_imports
    return (*stated, *(f"module:{name}" for name in editable))


def _outline(value: Any, seen: set[int]) -> object:
    """Reduce an agent to what is the same in every process: no addresses in memory, no state."""
    match value:
        case str() | bytes() | int() | float() | None:
            return value
        case list() | tuple():
            return [_outline(each, seen) for each in value]
        case dict():
            return {str(key): _outline(each, seen) for key, each in value.items()}
        case frozenset():
            return sorted(map(repr, value))
        case _ if _is_scripted(value):
            return _outline(value.turns, seen)
        case partial():
            return _outline([value.func, value.args, _without_keys(value.keywords)], seen)
        case MethodType():
            return _outline(value.__func__, seen)
        case CodeType():
            return [value.co_code, value.co_names, _outline(value.co_consts, seen)]
        case FunctionType() if id(value) not in seen:
            seen.add(id(value))
            return _outline([value.__code__, value.__defaults__, _referred_to(value)], seen)
    # Strands' models keep their address in one of these.
    client = getattr(value, "client_args", None)
    address = client.get("base_url") if isinstance(client, dict) else getattr(value, "host", None)
    return [type(value).__name__, address if isinstance(address, str) else None]


def _is_scripted(value: Any) -> bool:
    scripted = sys.modules.get("kiln_core.worlds.scripted")  # Importing it would need Strands.
    return scripted is not None and isinstance(value, scripted.ScriptedModel)


def _without_keys(named: dict[str, Any]) -> dict[str, Any]:
    """Leave out API keys, which may be replaced between runs."""
    return {name: value for name, value in named.items() if not _NAMES_A_KEY.search(name)}


def _referred_to(function: FunctionType) -> dict[str, Any]:
    """Return the texts, scripts and neighbouring functions that a function names."""
    code = function.__code__
    named = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            named[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    return {
        name: value
        for name, value in _without_keys(named).items()
        if isinstance(value, str)
        or _is_scripted(value)
        or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    }
