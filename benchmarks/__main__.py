"""Print the tables of docs/benchmarks.md: `python -m benchmarks [TOPIC ...]`."""

import importlib
import sys
from pathlib import Path

from benchmarks.harness import print_table

TOPICS = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TOPICS):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from {', '.join(TOPICS)}.")
    for topic in sys.argv[1:] or TOPICS:
        module = importlib.import_module(f"benchmarks.bench_{topic}")
        title = "MCP" if topic == "mcp" else topic.capitalize()
        print(f"\n## {title}\n\n{module.__doc__}\n")
        print_table(module.measure())
