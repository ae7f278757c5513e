"""Run verifiers with a file of settings, and print the one episode's reward."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from verifiers.v1.cli.eval.main import main

with redirect_stdout(sys.stderr):
    main(["@", sys.argv[1], "--no-push", "--no-rich"])
(traces,) = Path("outputs").glob("*/traces.jsonl")
(trace,) = json.loads(traces.read_text())["traces"]
print(json.dumps(trace["rewards"]["openenv_reward"]["score"]))
