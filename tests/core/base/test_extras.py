import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "line",
    ["from kiln_core.worlds import AgentWorldModelEnv", "from kiln_core.rollouts import rollout"],
)
def test_an_import_names_the_missing_extra(line):
    code = f"import sys; sys.modules['strands'] = None; {line}"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert errors.endswith("pip install 'kiln-nb[worlds]'\n")
