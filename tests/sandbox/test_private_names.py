"""A shortcut through one of Python's private names still works when that name is gone."""

import subprocess
import sys

import pytest

WITHOUT_THE_DICT = """
import os

real = os.environb

class Environment:
    def __setitem__(self, name, value):
        real[name] = value

os.environb = Environment()
from kiln_sandbox.inside import template

template._set_home(b"/scratch")
print(os.environ["HOME"], os.environ["TMPDIR"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks from a template")
def test_a_worker_gets_its_home_without_the_dict_behind_os_environ():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_DICT], text=True)
    assert printed.split() == ["/scratch", "/scratch"]
