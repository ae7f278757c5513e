"""Run a model on questions with your tools, or on the tasks of worlds, k times each.

  kiln-nb rollout demo --model openai:gpt-4.1 --rows questions.csv --tools weather --scorers exact
  kiln-nb rollout demo --rescore run.jsonl --scorers exact,tone
  kiln-nb rollout outputs --model qwen3 --url http://localhost:8000/v1 -k 4 --only shop,bank/3 \\
      --out qwen3.jsonl --compare last.jsonl --html report.html

Exits with 1 if any row has an error or a mean is below its --min, and with 130 if interrupted.
"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from kiln_core.base.errors import KilnError
from kiln_nb.cli.batches import (
    FILE_OPTIONS,
    add_batch_flags,
    add_reading_flags,
    checked_minimums,
    columns_from,
    conclude,
    failures_of,
    name_and_value,
    refuse_shared_files,
)
from kiln_nb.options import add_sandbox_flags, grants_from, limits_from, names, positive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kiln_core import Project, Runner
    from kiln_core.rollouts import RolloutReport

FOR_SCORING = ("workers", "out", "overwrite", "resume_anyway", "reuse", "cache")
FOR_PLAYING = (
    *("tools", "only", "k", "name", "keep_untouched", "retries", "ray", *FILE_OPTIONS),
    *("system_prompt", "max_tool_iters", "max_tool_calls", "tool_call_timeout"),
    *("user", "max_turns"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "project",
        metavar="PROJECT",
        nargs="?",
        help="a project, or an AgentWorldModel folder (default: this folder)",
    )
    add("--rows", metavar="FILE", help="ask these questions, in place of the worlds' tasks")
    add("--tools", type=names, action="extend", metavar="A,B", help="offer these with each one")
    add("--scorers", type=names, action="extend", metavar="X,Y", help="score each conversation")
    add("--rescore", metavar="FILE.jsonl", help="only score an earlier --out; ask no model")
    add("--only", type=names, action="extend", metavar="A,B/T", help="these worlds, or tasks")
    add("-k", type=positive, metavar="N", help="attempts at each task (default: 1)")
    add(
        "--keep-untouched",
        action="store_true",
        default=None,
        help="count tasks that pass with nothing done",
    )
    add("--retries", type=int, metavar="N", help="when a service or the sandbox fails (default: 2)")
    add("--workers", type=positive, metavar="N", help="attempts at once (default: 32)")
    add("--reuse", action="store_true", default=None, help="let one process serve many attempts")

    add = parser.add_argument_group("the model").add_argument
    add("--model", metavar="NAME", help="PROVIDER:NAME, or with --url the service's own name")
    add("--url", metavar="ADDRESS", help="any OpenAI-compatible one; often ends /v1")
    add("--key-env", metavar="NAME", help="the variable with the key for --url (default: none)")
    add(
        "--param",
        action="append",
        type=_parameter,
        metavar="NAME=VALUE",
        help="add to each request, as in temperature=0.7",
    )
    add("--name", metavar="TEXT", help="what the report calls it")
    add("--system-prompt", metavar="TEXT", help="for worlds, in place of the default one")
    add("--max-tool-iters", type=positive, metavar="N", help="turns with calls (default: 50)")
    add("--max-tool-calls", type=positive, metavar="N", help="calls in one attempt")
    add("--tool-call-timeout", type=positive, metavar="SECONDS", help="for each of them")
    add("--user", metavar="PROVIDER:NAME", help="the model that plays the user")
    add("--max-turns", type=positive, metavar="N", help="that user's messages (default: 30)")
    add_reading_flags(parser, "task_input=question")

    add = add_batch_flags(parser, "attempt")
    add("--compare", metavar="FILE.jsonl", help="also compare with another run's --out")
    add("--trajectories", metavar="FILE.jsonl", help="save messages and tools with scores")
    add_sandbox_flags(parser)


def _parameter(text: str) -> tuple[str, object]:
    name, value = name_and_value(text)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def run(args: Namespace) -> int:
    from kiln_core import Runner
    from kiln_core.rollouts import RolloutReport, rollout

    _check_flags(args)
    files = {"--rows": args.rows, "--rescore": args.rescore, "--trajectories": args.trajectories}
    if args.compare != args.rescore:  # New scores may be compared with a run's own old ones.
        files["--compare"] = args.compare
    refuse_shared_files(args, files)
    baseline = RolloutReport.read(args.compare) if args.compare else None
    project, tasks = _project_and_tasks(args)
    with Runner(project, grants_from(args), limits_from(args), trust=args.trust) as runner:
        options = _given(args, FOR_SCORING)
        if args.rescore:
            earlier = RolloutReport.read(args.rescore, runner)
            minimums = _minimums(args, runner, earlier.in_worlds)
            report = earlier.rescore(args.scorers, **options)
        else:
            minimums = _minimums(args, runner, in_worlds=not args.rows)
            options |= _given(args, FOR_PLAYING) | {"columns": columns_from(args)}
            options |= {"scorers": args.scorers, "params": dict(args.param or ())}
            report = rollout(runner, _model(args), tasks, **options)
    return _conclude(args, report, baseline, minimums)


def _given(args: Namespace, flags: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in flags if (value := getattr(args, name)) is not None}


def _check_flags(args: Namespace) -> None:
    if args.rescore:
        if unused := _given(
            args, ("model", "url", "key_env", "param", "rows", "column", *FOR_PLAYING)
        ):
            flag = next(iter(unused)).replace("_", "-")
            raise KilnError(f"--rescore plays nothing, so leave out --{flag}.")
        if not args.scorers:
            raise KilnError("Say with --scorers what --rescore is to use.")
    elif not args.model:
        raise KilnError("Give --model, as in --model openai:gpt-4.1.")
    elif args.key_env and not args.url:
        raise KilnError("--key-env goes with --url. A provider's key has a variable of its own.")
    elif args.tools and not args.rows:
        raise KilnError("--tools goes with --rows FILE. A world's tools are its endpoints.")


def _model(args: Namespace) -> Any:
    from kiln_core.rollouts import OpenAIEndpoint

    return OpenAIEndpoint(args.model, args.url, args.key_env) if args.url else args.model


def _project_and_tasks(args: Namespace) -> tuple[Project | None, Any]:
    from kiln_core import Project
    from kiln_core.worlds.sources import ProjectWorlds, open_worlds

    if args.rows or args.rescore:
        is_needed = args.project or args.tools or args.scorers
        return Project.open(args.project or ".") if is_needed else None, args.rows
    source = open_worlds(args.project or ".")
    project = source.project if isinstance(source, ProjectWorlds) else None
    return project, project or source


def _minimums(args: Namespace, runner: Runner, in_worlds: bool) -> list[tuple[str, float]]:
    """Name the score of each --min, and check it before any model is paid."""
    from kiln_core.rollouts.scorers import ConversationScorers

    kind = "worlds" if in_worlds else "questions"
    known = ConversationScorers.of(runner, args.scorers, kind, "").columns
    if args.min and not known:
        raise KilnError("--min needs a score. Give --scorers.")
    return checked_minimums(args.min, known)


def _conclude(
    args: Namespace,
    report: RolloutReport,
    baseline: RolloutReport | None,
    minimums: list[tuple[str, float]],
) -> int:
    failures = failures_of(report, minimums)
    failures += [f"Not run: {problem}" for problem in report.problems]
    if not failures and report.in_worlds and report.reward is None:
        failures.append("Every task passes on an untouched database, so nothing was measured.")
    views = {}
    try:
        if baseline is not None and not report.rows.interrupted:
            views["comparison"] = report.compare(baseline)
    except KilnError as error:  # The wrong file must not cost this run's report.
        failures.append(str(error))
    if args.trajectories:
        report.to_trajectories(args.trajectories)
    return conclude(args, report, views, failures)
