"""Run one piece of work on each of many rows: concurrently, in order, and resumably.

Nothing here knows what the work is or where it runs. `run_batch` hands chunks of numbered inputs to
a function on a few threads, and gives the rows that come back to a sink. Scoring and rollouts both
start at `job.run_job`, which picks the sink and opens the executor.
"""

from kiln_core.batch.chunks import Chunk, Pace
from kiln_core.batch.scheduler import BatchResult, cores, run_batch
from kiln_core.rows.sinks import FileSink, MemorySink, Sink
from kiln_core.rows.stamps import OutputError

__all__ = [
    "BatchResult",
    "Chunk",
    "FileSink",
    "MemorySink",
    "OutputError",
    "Pace",
    "Sink",
    "cores",
    "run_batch",
]
