"""Run a model on the tasks of a project or an AgentWorldModel folder, k times each.

  kiln-nb rollout demo --model qwen3 --url http://localhost:8000/v1 -k 4 --out qwen3.jsonl
  kiln-nb rollout outputs --model gpt-4.1 --url https://api.openai.com/v1 \\
      --key-env OPENAI_API_KEY --only shop,bank/3 --compare qwen3.jsonl --html report.html

Exits with 1 if any episode has an error or the reward is below --min, and with 130 if interrupted.
"""

from __future__ import annotations

import json
import logging
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from kiln_core.base.errors import KilnError
from kiln_nb.cli.batches import add_batch_flags, conclude, failures_of, refuse_shared_files
from kiln_nb.options import add_sandbox_flags, grants_from, limits_from, names, positive

PASSED_ON = (
    *("only", "k", "name", "keep_untouched", "retries", "workers", "ray", "out", "overwrite"),
    "resume_anyway",
    *("system_prompt", "max_tool_iters", "max_tool_calls", "tool_call_timeout", "reuse"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", metavar="PROJECT", help="a project, or an AgentWorldModel folder")
    add("--only", type=names, action="extend", metavar="A,B/T", help="these worlds, or tasks")
    add("-k", type=positive, metavar="N", help="episodes of each task (default: 1)")
    add("--keep-untouched", action="store_true", help="count tasks that pass with nothing done")
    add("--retries", type=int, metavar="N", help="after a failure of the machinery (default: 2)")
    add("--workers", type=positive, metavar="N", help="episodes at once (default: 32)")
    add(
        "--reuse",
        action="store_true",
        default=None,
        help="a process serves one episode after another; only the database is put back",
    )

    add = parser.add_argument_group("the model").add_argument
    add("--model", required=True, metavar="NAME", help="as its service calls it")
    add("--url", required=True, metavar="ADDRESS", help="any OpenAI-compatible one; often ends /v1")
    add("--key-env", metavar="NAME", help="the variable that holds its key (default: send none)")
    add(
        "--param",
        action="append",
        default=[],
        type=_parameter,
        metavar="NAME=VALUE",
        help="add to each request, as in temperature=0.7",
    )
    add("--name", metavar="TEXT", help="what the report calls it")
    add("--system-prompt", metavar="TEXT", help="in place of the default one")
    add("--max-tool-iters", type=positive, metavar="N", help="turns with calls (default: 50)")
    add("--max-tool-calls", type=positive, metavar="N", help="calls in an episode")
    add("--tool-call-timeout", type=positive, metavar="SECONDS", help="for each of them")

    add = add_batch_flags(parser, "episode")
    add("--min", type=_share, metavar="REWARD", help="fail if the mean reward is lower")
    add("--compare", metavar="FILE.jsonl", help="also compare with another run's --out")
    add("--trajectories", metavar="FILE.jsonl", help="save messages and tools with rewards")
    add_sandbox_flags(parser)


def _parameter(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _share(text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise ArgumentTypeError(f"expected a number from 0 to 1, not {text!r}")
    return share


def run(args: Namespace) -> int:
    import fastapi  # noqa: F401  (Without the extra, say so once, and not for each episode.)

    from kiln_core import Runner, quick_jsonschema  # noqa: F401
    from kiln_core.rollouts import OpenAIEndpoint, RolloutReport, rollout
    from kiln_core.worlds.sources import ProjectWorlds, open_worlds

    for name in ("strands", "kiln_core.worlds"):  # The report has each failure, by cause.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    model = OpenAIEndpoint(args.model, args.url, args.key_env, dict(args.param))
    refuse_shared_files(args, {"--compare": args.compare, "--trajectories": args.trajectories})
    baseline = RolloutReport.read(args.compare) if args.compare else None
    source = open_worlds(args.tasks)
    project = source.project if isinstance(source, ProjectWorlds) else None
    options = {name: value for name in PASSED_ON if (value := getattr(args, name)) is not None}
    with Runner(project, grants_from(args), limits_from(args), trust=args.trust) as runner:
        report = rollout(runner, model, project or source, **options)
    failures = failures_of(report, [("reward", args.min or 0)])
    failures += [f"Not run: {problem}" for problem in report.problems]
    if not failures and report.reward is None:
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
