"""Tasks, in the made-up world of the episodes' section. The audit is that of a five-call solution
under `same_changes`, which is strict, so every near miss is tried. It is the whole of `check_world`
less the same check with no verifier. An episode is a start, five calls and a verdict; pinned and
unpinned ones take turns.
"""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count

from benchmarks.bench_episodes import HEAD, SHELF, TABLE, VERIFIER
from benchmarks.harness import Figure, median_time, timings
from kiln_core import Project, Runner, Verifier, World
from kiln_core.worlds import Episode, check_world, seed_from_sql

TABLES = 12
NOW = "2026-02-18T12:00:00"
SOLUTION = [("get0", {"id": 1}), *((f"add{n}", {"name": "cog"}) for n in range(4))]
SAME = """\
from kiln_core.worlds import same_changes

def verify_task_completion(initial_db_path, final_db_path, solution_db_path):
    return same_changes(initial_db_path, final_db_path, solution_db_path)
"""


def measure() -> Iterator[Figure]:
    code = HEAD + "".join(SHELF.format(n=n) for n in range(TABLES))
    seed = seed_from_sql("".join(TABLE.format(n=n) for n in range(TABLES)))
    world = World(name="depot", code=code, seed=seed)
    with Runner() as runner:
        yield _audit(runner, world.clone(now=NOW))
        yield from _pins(runner, world)
    yield _store(world)


def _audit(runner: Runner, world: World) -> Figure:
    edits = count()

    def check() -> None:  # Another solution each time, so that none has been played before.
        last = ("add3", {"name": f"cog {next(edits)}"})
        task = {"task": f"Add a cog to shelves 0 to 2, and {last[1]['name']} to shelf 3."}
        verifier = Verifier(name="cogs", code=SAME, solution=[*SOLUTION[:-1], last], **task)
        assert check_world(runner, world, [verifier]).proven == ["cogs"]

    whole = median_time(check, 3, 1)
    endpoints = median_time(partial(check_world, runner, world), 3, 0)
    return Figure("the audit of one task", whole - endpoints, target="under 1 s")


def _pins(runner: Runner, world: World) -> Iterator[Figure]:
    verifier = Verifier(name="cog", code=VERIFIER.format(n=0))

    def play(**pins: object) -> None:
        with Episode(runner, world, **pins) as episode:  # type: ignore[arg-type]
            for call in SOLUTION:
                episode.call(*call)
            assert episode.verify(verifier)

    plays = play, partial(play, now=NOW), partial(play, now=NOW, random_seed=7)
    rounds = [[timings(each, 1, 0)[0] for each in plays] for _ in range(46)][6:]
    real, clock, both = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("an episode with the real clock", real)
    yield Figure("what `now` adds", 100 * (clock / real - 1), target="at most 15%", unit="%")
    yield Figure("what `now` and `random_seed` add", 100 * (both / real - 1), unit="%")


def _store(world: World) -> Figure:
    versions = count()
    with tempfile.TemporaryDirectory() as folder:
        Project.open(folder, create=True).worlds.save(world)

        def save_and_list() -> None:
            text = f"Add the cogs, version {next(versions)}."
            tasks = [{"id": n, "task": text, "solution": SOLUTION} for n in range(1000)]
            verifier = Verifier(name="cogs", code=SAME, world="depot", tasks=tasks)
            Project.open(folder).verifiers.save(verifier)
            assert len(Project.open(folder).verifiers.of("depot")[0].tasks) == 1000

        seconds = median_time(save_and_list, 3, 0)
    return Figure("save 1,000 tasks as a new version, and list them", seconds, target="under 1 s")
