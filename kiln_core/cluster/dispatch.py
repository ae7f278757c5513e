"""Send each chunk of a batch to Ray, and wait for its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pickle import PicklingError
from typing import Any
from uuid import uuid4

from kiln_core.base.errors import KilnError
from kiln_core.batch import Chunk, Pace
from kiln_core.batch.chunks import CHUNK_ROWS
from kiln_core.batch.job import Job, default_workers
from kiln_core.batch.scheduler import Work
from kiln_core.calls.engine import Engine
from kiln_core.cluster.errors import ClusterError
from kiln_core.cluster.joining import connected
from kiln_core.cluster.packing import PackedSecrets, pack
from kiln_core.rows.results import RowError, ScoredRow
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

RETRIES = 5
"""How often the rest of a chunk is sent again after its worker or node has died."""
# A task costs the driver a few milliseconds, so chunks grow with the cluster to keep it free.
CHUNK_SECONDS, SECONDS_PER_CORE = 0.5, 0.004
WAITING_CHUNK_SECONDS = 2.0
# Ray would kill an ending worker's children, among them the warden that cleans up after it.
KEEP_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}


class RayExecutor:
    """An executor that uses Ray: at an address, or with True on a joined or a new cluster."""

    most_workers = 65_536

    def __init__(self, where: str | bool) -> None:
        self._where = where

    @contextmanager
    def open(
        self, runner: Engine, job: Job, workers: int | None
    ) -> Iterator[tuple[Work, int, Pace]]:
        packed_job, secrets = pack(runner, job)
        with connected(self._where):
            import ray

            cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
            at_once = workers or default_workers(job, cpus)
            if job.waits:
                tasks = min(cpus, at_once)
                lanes, seconds = at_once // tasks, WAITING_CHUNK_SECONDS
            else:
                # With a task waiting behind each, no core idles while its next chunk travels.
                tasks, lanes, seconds = workers or 2 * cpus, 1, CHUNK_SECONDS
            interval = max(CHUNK_SECONDS, SECONDS_PER_CORE * cpus)
            seconds = max(seconds, interval)
            pace = replace(job.pace, lanes=lanes, most_rows=10 * CHUNK_ROWS, seconds=seconds)
            with _pickling("The job"):
                pickled_job = ray.put(ray.cloudpickle.dumps(packed_job))  # type: ignore[no-untyped-call]
            yield _Sender(pickled_job, secrets, lanes, interval), tasks, pace


@contextmanager
def _pickling(what: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, PicklingError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ClusterError(
            mask(f"{what} cannot be sent to Ray: {cause}. Leave open files, locks and clients out.")
        ) from None


class _Sender:
    """A sender of chunks, which gets rows as they finish, so a lost worker costs only the rest."""

    def __init__(
        self, pickled_job: Any, secrets: PackedSecrets, lanes: int, interval: float
    ) -> None:
        import ray

        from kiln_core.cluster.ray_worker import do_chunk

        self._interval = interval
        # Ray's own retry would do the whole chunk again.
        task = ray.remote(num_cpus=1, max_retries=0, runtime_env=KEEP_CHILDREN)(do_chunk)
        self._send = partial(task.remote, uuid4().hex, pickled_job, secrets, lanes, interval)

    def __call__(self, chunk: Chunk, cancel: Cancel) -> Iterator[ScoredRow]:
        import ray

        left = dict(chunk)
        for _ in range(1 + RETRIES):
            try:
                for number, *fields in self._streamed(list(left.items()), cancel):
                    yield ScoredRow(number, dict(left.pop(number)), *fields)
            except ray.exceptions.RayError as error:
                if cancel.is_set() or not left:
                    return
                if isinstance(error, ray.exceptions.RayTaskError):
                    raise _raised_there(error.cause) from None
                cause = f"Ray lost this row's worker, and then {RETRIES} more. {error}"
                lost = RowError("", "machinery", type(error).__name__, mask(cause))
            else:
                return
        yield from (ScoredRow(number, dict(row), {}, (lost,)) for number, row in left.items())

    def _streamed(self, chunk: Chunk, cancel: Cancel) -> Iterator[Any]:
        import ray

        with _pickling(f"Row {chunk[0][0]}, or one after it,"):
            stream: Any = self._send(chunk)
        cancel.attach(stop := partial(ray.cancel, stream))
        try:
            while not cancel.is_set():
                if ray.wait([stream], timeout=self._interval)[0]:
                    if (rows := next(stream, None)) is None:
                        return
                    yield from ray.get(rows)
        finally:
            cancel.detach(stop)


def _raised_there(error: BaseException) -> BaseException:
    if isinstance(error, KilnError):
        return ClusterError(mask(f"On a Ray worker: {error}"))
    return ClusterError(
        mask(f"A Ray worker failed with {type(error).__name__}: {error}. ")
        + "Each node needs this version of kiln-nb, and the packages that your code imports."
    )
