"""Popular libraries work under default grants. LIBRARIES_PYTHON names a Python that has them."""

import json
import os
import subprocess

import pytest

from tests.sandbox import real_libraries


@pytest.mark.skipif("LIBRARIES_PYTHON" not in os.environ, reason="LIBRARIES_PYTHON is not set")
@pytest.mark.parametrize("name", real_libraries.CASES)
def test_one_real_operation(name):
    command = [os.environ["LIBRARIES_PYTHON"], "-I", real_libraries.__file__, name]
    assert json.loads(subprocess.check_output(command)) == {}
