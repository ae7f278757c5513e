"""Gather everything that can decide a job's results, so that a resume can name what changed."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from kiln_core.base.credentials import is_credential
from kiln_core.base.state import private_key
from kiln_core.batch.granted_files import GrantedFiles
from kiln_core.batch.packages import modules_used, package_conditions
from kiln_core.rows.stamps import (
    ASKS_FOR_THE_NETWORK,
    Condition,
    Conditions,
    Stamp,
    is_guessable,
    quick_digest,
)
from kiln_core.store import Artifact
from kiln_sandbox import Grants
from kiln_sandbox.secrets import remember

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

_OR_ELSEWHERE = (
    " (or another user or machine made the file, and so short a value cannot be compared)"
)


def stamp_of(
    runner: Engine,
    artifacts: Sequence[Artifact],
    grants: Sequence[Grants],
    settings: object,
    deciding: Conditions,
    files: GrantedFiles,
) -> Stamp:
    """Return a job's stamp. `artifacts` include every tool that they may call, at any depth."""
    conditions = deciding | {"the options of the run": Condition(_as_text(settings), "digest")}
    conditions["Python"] = Condition("{}.{}".format(*sys.version_info), "text")
    conditions["the limits"] = Condition(repr(runner.limits), "digest", must_stay=False)
    identify = partial(_identify, runner)
    codes = [code for each in artifacts for code in (each.code, *each.carried.sources)]
    conditions |= _code(artifacts) | _grants(grants) | files.conditions("\n".join(codes))
    for used in dict.fromkeys(name for code in codes for name in modules_used(code)):
        conditions |= identify(used)
    first_format = _first_format_stamp(artifacts, settings)
    return Stamp(conditions, identify, first_format, files.changed_by_others())


def _as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _code(artifacts: Iterable[Artifact]) -> Conditions:
    versions: dict[str, list[object]] = {}
    for artifact in artifacts:
        behaviour = [artifact.uses, artifact.behaviour() | {"reuse": ""}]
        versions.setdefault(f"the {artifact.kind} {artifact.key}", []).append(behaviour)
    return {name: Condition(_as_text(each), "digest") for name, each in versions.items()}


def _grants(grants: Sequence[Grants]) -> Conditions:
    found: Conditions = {}
    if any(each.net for each in grants):
        found["the grant of the network"] = Condition(
            "granted", "text", asked_for_by=ASKS_FOR_THE_NETWORK
        )
    for name in sorted({name for each in grants for name in each.env} & os.environ.keys()):
        remember(name, value := os.environ[name])
        asked = rf"--env {re.escape(name)}\b"
        # A key that only signs in to a service may be replaced. Offline, it can only be data.
        if is_credential(name) and all(each.net for each in grants if name in each.env):
            condition = Condition("set", "text", asked_for_by=asked)
        elif is_guessable(value):
            condition = Condition(private_key() + value, asked_for_by=asked, detail=_OR_ELSEWHERE)
        else:
            condition = Condition(value, asked_for_by=asked)
        found[f"the granted variable {name}"] = condition
    return found


def _identify(runner: Engine, used: str) -> Conditions:
    """Say what a library, a model or a server that a row used stands for now."""
    kind, _, name = used.partition(":")
    if kind == "module":
        return package_conditions(name)
    source = next(source for each, source in runner.catalog.sources.items() if each == kind)
    return {what: Condition(value) for what, value in source.get().identify(name).items()}


def _first_format_stamp(artifacts: Iterable[Artifact], settings: object) -> str:
    """Compute the stamp of files that hold no record, which covers only code and options."""
    parts = [
        [each.key, each.uses, each.behaviour() | {"reuse": "", each.code_file: each.code}]
        for each in artifacts
    ]
    return quick_digest(json.dumps([settings, parts], sort_keys=True))
