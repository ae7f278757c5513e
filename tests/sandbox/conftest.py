import sys
import textwrap

import pytest

from kiln_sandbox import Program, Sandbox
from kiln_sandbox.levels import obstacle


def runs_in(sandbox):
    def run(code, arguments=None, **options):
        program = Program(textwrap.dedent(code).lstrip("\n"))
        return sandbox.run(program, "run", arguments or {}, **options)

    return run


def opened(level):
    """A sandbox at exactly this level. One that fails its self-test fails the test."""
    if obstacle(level):
        pytest.skip(obstacle(level))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_SANDBOX", level)
        sandbox = Sandbox()
    assert sandbox.confinement().level == level, sandbox.confinement().reason
    return sandbox


@pytest.fixture(scope="module", params=["full", "basic", "portable"])
def level(request):
    return request.param


@pytest.fixture(scope="module")
def sandbox(level):
    with opened(level) as sandbox:
        yield sandbox


@pytest.fixture
def run(sandbox):
    """Run code on each path. Whatever the test did, the next call has to work."""
    yield runs_in(sandbox)
    assert runs_in(sandbox)("def run(): return 'next'").output == "next"


@pytest.fixture(scope="module", params=["full", "full, Landlock 1", "basic", "basic, Landlock 1"])
def confined(request):
    """Also with the filter that stands in for what the oldest Landlock lacks."""
    level, _, is_old = request.param.partition(", ")
    with pytest.MonkeyPatch.context() as patch:
        if is_old:
            if sys.platform != "linux":
                pytest.skip("Landlock is Linux's")
            patch.setattr("landlockpy._syscall.abi_version", lambda: 1)
            patch.setattr("kiln_sandbox.linux.templates.landlock_abi", lambda: 1)
        with opened(level) as sandbox:
            run = runs_in(sandbox)
            run.level = level
            yield run
