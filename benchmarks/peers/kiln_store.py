"""Time Kiln's listing of a project's tools."""

import json
import statistics
import sys
import time
import warnings
from pathlib import Path

started = time.perf_counter()
from kiln_ai.datamodel import Project  # noqa: E402
from kiln_ai.datamodel.model_cache import ModelCache  # noqa: E402

figures = {"import": time.perf_counter() - started}
warnings.filterwarnings("ignore", "File system does not support")
project = Project.load_from_file(Path(sys.argv[1]))


def listing(readonly=False):
    started = time.perf_counter()
    figures["count"] = len(project.code_tools(readonly=readonly))
    return time.perf_counter() - started


figures["first"] = listing()
figures["again"] = statistics.median(listing() for _ in range(2))
ModelCache.shared()._enabled = True
listing(readonly=True)  # Only a read-only listing fills the cache.
figures["cached"] = statistics.median(listing(readonly=True) for _ in range(5))
print(json.dumps(figures))
