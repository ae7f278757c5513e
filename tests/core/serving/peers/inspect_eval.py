"""Run a task's file with Inspect AI, and print each sample's score as JSON."""

import json
import sys
from pathlib import Path

from inspect_ai import eval

(log,) = eval(
    Path(sys.argv[1]).name,
    task_args={"url": sys.argv[2]},
    model="openai-api/openai/agent",
    display="none",
)
assert log.status == "success", log.error
print(json.dumps({each.id: next(iter(each.scores.values())).value for each in log.samples}))
