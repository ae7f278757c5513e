"""Time Kiln's listing of a project's tools."""

import json
import sys
import time
from pathlib import Path

started = time.perf_counter()
from kiln_ai.datamodel import Project  # noqa: E402

imported = time.perf_counter() - started
project = Project.load_from_file(Path(sys.argv[1]))
seconds = []
for _ in range(6):
    started = time.perf_counter()
    listed = len(project.code_tools())
    seconds.append(time.perf_counter() - started)
again = sorted(seconds[1:])[2]
print(json.dumps({"count": listed, "first": seconds[0], "again": again, "import": imported}))
