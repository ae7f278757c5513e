import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "from kiln_core.worlds import AgentWorldModelEnv",
        "from kiln_core.rollouts import rollout; rollout(None, 'ollama:m', '.')",
    ],
)
def test_the_missing_extra_is_named(line):
    code = f"import sys; sys.modules['strands'] = sys.modules['fastapi'] = None; {line}"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert errors.endswith("pip install 'kiln-nb[worlds]'\n")
