import textwrap

import pytest

from kiln_sandbox import Program, Sandbox
from kiln_sandbox.sandbox import why_unconfined


def runs_in(sandbox):
    def run(code, arguments=None, **options):
        program = Program(textwrap.dedent(code).lstrip("\n"))
        return sandbox.run(program, "run", arguments or {}, **options)

    return run


def opened(path):
    if path == "confined" and why_unconfined():
        pytest.skip(why_unconfined())
    return Sandbox(confined=path == "confined")


@pytest.fixture(scope="module", params=["confined", "portable"])
def sandbox(request):
    with opened(request.param) as sandbox:
        yield sandbox


@pytest.fixture
def run(sandbox):
    """Run code on each path. Whatever the test did, the next call has to work."""
    yield runs_in(sandbox)
    assert runs_in(sandbox)("def run(): return 'next'").output == "next"


@pytest.fixture(scope="module", params=["this kernel", "Landlock 1"])
def confined(request):
    """Also with the filter that stands in for what the oldest Landlock lacks."""
    with opened("confined") as sandbox, pytest.MonkeyPatch.context() as patch:
        if request.param == "Landlock 1":
            patch.setattr("landlockpy._syscall.abi_version", lambda: 1)
            patch.setattr("kiln_sandbox.linux.templates.landlock_abi", lambda: 1)
        yield runs_in(sandbox)
