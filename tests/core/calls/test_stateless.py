"""Code that keeps no state shares a process, and gives what a process for each call would give."""

import builtins
import importlib
import random
import textwrap
import types
from collections.abc import MutableMapping, MutableSequence, MutableSet

import pytest

from kiln_core import CodeScorer, Limits, Runner
from kiln_core.calls.engine import program_of
from kiln_core.calls.stateless import ATTRIBUTES, BUILT_INS, MODULES, doubt_about
from kiln_sandbox import eval_helpers

IMPORTS = """
import collections, copy, difflib, functools, json, math, re, statistics, string, typing
from fractions import Fraction
"""
# Each is a top level, and a step that sets `seen` from what it hopes that earlier rows left.
HARMLESS_MEMORIES = {
    "a global": ("count = 0", "global count; count += 1; seen = count"),
    "a list": ("log = []", "log.append(output); seen = log"),
    "a default": ("def f(x, log=[]): log.append(x); return log", "seen = f(output)"),
    "a closure": ("f = (lambda log: lambda x: log.append(x) or log)([])", "seen = f(output)"),
    "a cache": (
        "made = []\n@functools.cache\ndef f(x): made.append(x)",
        "f(output); seen = made",
    ),
    "a generator": ("def up():\n    yield from range(99)\nnumbers = up()", "seen = next(numbers)"),
    "a shadowed built-in": ("", "global len; seen = len(output); len = lambda x: -1"),
    "a rebound module": ("", "global copy; seen = bool(copy); copy = None"),
    "an argument": ("", "reference_data['shared'].append(1); seen = reference_data['shared']"),
    "a warning": ("", "seen = bool(re.compile('[[a]'))"),
    "a name set late": (
        "",
        "global late\ntry: seen = late\nexcept NameError: seen = late = output",
    ),
    "printing": ("print('top')", "print(output, end=''); seen = 0"),
    "a failure": ("log = []", "log.append(1); seen = len(log) / (len(output) - 1)"),
}
REAL_MEMORIES = {
    "a module's attribute": ("", "seen = getattr(json, 'x', 0); json.x = 1"),
    "an attribute in a loop": ("", "seen = math.e\nfor math.e in [seen + 1]: pass"),
    "a deleted attribute": ("m = math", "seen = m.tau; del m.tau"),
    "a module's table": ("", "seen = len(json.decoder.BACKSLASH); json.decoder.BACKSLASH.clear()"),
    "a private cache": (
        "",
        "re.compile(output); seen = [key for key in re._cache if 'bb' in key] != []",
    ),
    "a format string": ("", "re.compile(output); seen = '{0._cache}'.format(re).count('bb')"),
    "a format in a name": (
        "t = '{0._cache}'",
        "re.compile(output); seen = t.format(re).count('bb')",
    ),
    "a nested format": (
        "import datetime; day = datetime.date(2020, 1, 1)",
        "seen = '{0:{1._cache}}'.format(day, re.compile(output) and re).count('bb')",
    ),
    "a cached pattern": ("", "text = output + '!'; seen = re.compile(text).pattern is text"),
    "a cached type": (
        "",
        "seen = repr(typing.List[(int | str, str | int)[len(output) % 2]])",
    ),
    "a hidden built-in": ("if 0: vars = 0", "seen = vars(math).setdefault('x', output)"),
    "a built-in beside a comprehension": (
        "",
        "[0 for vars in 'a']; [seen] = [vars(math) for _ in 'a']; seen = seen.setdefault('x', 1)",
    ),
    "the built-ins": ("", "seen = __builtins__.setdefault('x', output)"),
    "a frame": ("", "seen = (x for x in '').gi_frame.f_builtins.setdefault('x', output)"),
    "a class pattern": (
        "",
        "match math:\n    case object(__dict__=d): seen = d.setdefault('x', output)",
    ),
    "a registry": ("", "seen = isinstance('', Fraction); Fraction.register(str)"),
    "a formatter": (
        "",
        "seen = string.Formatter().get_field('0.__dict__', [math], {})[0].setdefault('x', output)",
    ),
    "a wrapper": (
        "",
        "seen = json.loads.__name__; functools.update_wrapper(json.loads, len)",
    ),
    "a module's import": ("", "seen = statistics.sys.argv; seen.append(output)"),
    "a late import": ("", "import sys; seen = sys.argv; seen.append(output)"),
    "a finalizer": (
        "def last():\n    try: yield\n    finally: print('late')",
        "loop = [last()]; next(loop[0]); loop.append(loop); seen = 0",
    ),
    "a made class": ("", "seen = type('A', (), {'__del__': print}) and 0"),
    "a file": ("", "open('x', 'a').write(output); seen = open('x').read()"),
}


def remembering(*memories):
    tops = "\n".join(top for top, _ in memories)
    steps = "".join(
        f"def step{n}(output, reference_data):\n{textwrap.indent(step, '    ')}\n    return seen\n"
        for n, (_, step) in enumerate(memories)
    )
    calls = ", ".join(f"step{n}(output, reference_data)" for n in range(len(memories)))
    code = f"{IMPORTS}{tops}\n{steps}def score(output, reference_data):\n    return repr([{calls}])"
    return CodeScorer(name="s", code=code, scores={"seen": "label"})


def seen(result):
    return result.output, result.error, result.stdout, result.stderr


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.mark.parametrize("seed", range(2 * len(REAL_MEMORIES)))
def test_rows_get_what_a_process_each_would_give(runner, seed):
    chance, harmless = random.Random(seed), list(HARMLESS_MEMORIES.values())
    memories = [harmless[seed % len(harmless)], chance.choice(harmless)]
    memories += [list(REAL_MEMORIES.values())[seed // 2]] if seed % 2 else []
    scorer, shared = remembering(*memories), {"shared": []}
    outputs = chance.sample(["a", "bb", "ccc", "dddd"] * 2, k=8)
    rows = [{"output": output, "reference_data": shared} for output in outputs]
    # A call that is handed its program always gets a process of its own.
    expected = [seen(runner.run(scorer, row, program=program_of(scorer))) for row in rows]
    batched = [*runner.run_each(scorer, rows[:4]), *(runner.run(scorer, row) for row in rows[4:])]
    assert list(map(seen, batched)) == expected
    assert any(result.output for result in batched)


@pytest.mark.parametrize("name", HARMLESS_MEMORIES)
def test_memory_in_its_own_namespace_is_no_doubt(name):
    assert doubt_about(remembering(HARMLESS_MEMORIES[name]).code) is None


@pytest.mark.parametrize("name", REAL_MEMORIES)
def test_memory_outside_its_namespace_is_doubted(name):
    assert doubt_about(remembering(REAL_MEMORIES[name]).code) not in (
        None,
        "code that cannot be read",
    )


def test_usual_scorers_are_stateless():
    code = """
        from __future__ import annotations
        import re, string, typing
        from collections import Counter
        from typing import Any, Optional
        from kiln_ai.adapters.eval.eval_helpers import KilnEvalHelpers
        ARTICLES = re.compile(r"\\b(a|an|the)\\b", re.I)
        def words(input: str) -> typing.List[str]:
            text = input.lower().translate(str.maketrans("", "", string.punctuation))
            return ARTICLES.sub(" ", text).split()
        def score(output: str, trace, reference_data: Optional[dict[str, Any]]) -> dict | None:
            id = reference_data.get("id")
            if id is None or type(id) is not int:
                raise ValueError("{} is a {}".format(id, type(id).__name__))
            same = Counter(words(output)) & Counter(words(reference_data["answer"]))
            calls = KilnEvalHelpers.get_tool_calls(trace)
            return {"same": sum(same.values()), "tokens": trace[0]["usage"].total_tokens}
        if __name__ == "__main__":
            print(score("", [], {}))
    """
    assert doubt_about(textwrap.dedent(code)) is None


def test_no_listed_name_leads_to_a_shared_container_or_another_module():
    modules = [importlib.import_module(name) for name in MODULES - {eval_helpers.MODULE}]
    modules += [eval_helpers, importlib.import_module("urllib")]
    found = [(name, getattr(builtins, name)) for name in BUILT_INS]
    found += [(module.__name__, module) for module in modules]
    for _ in range(3):
        found = {
            id(value): (f"{path}.{name}", value)
            for path, holder in found
            for name in ATTRIBUTES.intersection(dir(holder))
            if (value := getattr(holder, name, None)) is not None and path != "urllib"
        }.values()
        for path, value in found:
            assert not isinstance(value, MutableMapping | MutableSequence | MutableSet), path
            assert not isinstance(value, types.ModuleType) or value in modules, path
            assert value not in (type, getattr, setattr, vars, eval, exec, open), path


@pytest.mark.parametrize("level", ["full", "portable"])
def test_a_crash_or_timeout_costs_only_its_own_row(level, monkeypatch):
    monkeypatch.setenv("KILN_SANDBOX", level)
    code = """
        def score(output):
            while output == "hang": pass
            if output == "crash":
                deep = iter([1])
                for _ in range(500_000): deep = map(abs, deep)
                next(deep)
            return 1 / len(output)
    """
    scorer = CodeScorer(name="s", code=textwrap.dedent(code), timeout_seconds=2)
    assert doubt_about(scorer.code) is None
    outputs = ["a", "hang", "bb", "crash", "", "dddd"]
    with Runner() as runner:
        results = list(runner.run_each(scorer, [{"output": output} for output in outputs]))
    endings = [each.failure.kind if each.failure else each.value for each in results]
    assert endings == [1, "timeout", 0.5, "crash", "exception", 0.25]


def test_garbage_of_earlier_rows_fails_no_row():
    code = "def score(output):\n    loop = [bytes(60_000_000)]\n    loop.append(loop)\n    return 1"
    with Runner(limits=Limits(memory_mb=200)) as runner:
        results = runner.run_each(CodeScorer(name="s", code=code), [{"output": ""}] * 12)
        assert [each.error for each in results] == [None] * 12


def test_one_process_serves_many_rows_and_an_edit_takes_effect(runner, monkeypatch):
    started, start = [], runner.sandbox.start
    monkeypatch.setattr(
        runner.sandbox, "start", lambda *a, **k: started.append(1) or start(*a, **k)
    )
    for number in (1, 2):
        scorer = CodeScorer(name="s", code=f"def score(output): return {number}")
        assert [each.value for each in runner.run_each(scorer, [{"output": ""}] * 50)] == [
            number
        ] * 50
    assert len(started) == 2
