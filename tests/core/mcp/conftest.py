import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def beside_kiln_ai(kiln_python):
    """Variables under which this Python has kiln-ai and its dependencies, such as mcp 1."""
    script = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = subprocess.check_output([kiln_python, "-c", script], text=True).strip()
    return os.environ | {"PYTHONPATH": packages}
