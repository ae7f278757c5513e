"""A refusal is always reported, and is called the cause of a failure only when it is."""

import pytest

from kiln_sandbox import Grants


@pytest.fixture(scope="module")
def level():
    return "full"


@pytest.fixture
def secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUDGE_URL", "somewhere")
    (path := tmp_path / "answers.txt").write_text("private")
    return path


CAUGHT = {
    "open(PATH)": "--allow-read",
    "open(PATH, 'w')": "--allow-write",
    "open('answers.txt')": "--with answers.txt",
    "os.listdir('/etc')": "--allow-read /etc",
    "os.environ['JUDGE_URL']": "--env JUDGE_URL",
    "socket.socket()": "--allow-net",
    "socket.socket(socket.AF_UNIX)": "Unix socket",
    "multiprocessing.Pool(1).apply(open, [PATH])": "--allow-read",
}


@pytest.mark.parametrize(("line", "advice"), CAUGHT.items(), ids=CAUGHT)
@pytest.mark.parametrize("result", ["0", "1 / 0"])
def test_a_caught_refusal_is_reported_and_not_blamed(run, secret, line, advice, result):
    outcome = run(f"""
        import multiprocessing, os, socket, sys
        PATH = {str(secret)!r}
        def run():
            try:
                {line}
            except Exception as error:
                print(error, file=sys.stderr)
            return {result}
    """)
    assert [advice in refusal for refusal in outcome.refusals] == [True]
    assert str(outcome.failure) in ("None", "ZeroDivisionError: division by zero")


def test_a_refusal_is_not_crowded_out_by_later_files(run, secret):
    code = """
        import contextlib, os
        def run(path):
            for name in [path, *(f"/absent/{n}" for n in range(200))]:
                with contextlib.suppress(OSError): open(name)
    """
    assert str(secret) in run(code, {"path": str(secret)}).refusals[0]


def test_a_path_that_only_starts_like_a_granted_one(run, secret):
    (granted := secret.with_suffix("")).mkdir()
    code = "def run(path):\n    try: open(path)\n    except OSError: pass"
    assert run(code, {"path": str(secret)}, grants=Grants(read=granted)).refusals


def test_what_is_allowed_is_no_refusal(run):
    code = """
        import asyncio, os, socket, tempfile, urllib.request
        async def run():
            socket.socketpair(), os.environ.get("NOT_SET"), tempfile.mkstemp()
            return os.path.exists("/root"), urllib.request.getproxies()
    """
    assert run(code).refusals == ()


def test_the_advice_for_a_librarys_cache_leads_the_library_there(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    (hub := tmp_path / "hub").mkdir()
    code = """
        import os
        def run():
            folder = os.environ.get("HF_HUB_CACHE", os.path.expanduser("~/.cache/huggingface/hub"))
            if not os.path.isdir(folder): raise OSError("Not cached. See https://huggingface.co/docs")
            return os.listdir(folder), os.environ["HF_HUB_OFFLINE"]
    """
    assert run(code).failure.message.endswith(f"Allow it with --allow-read {hub}")
    assert run(code, grants=Grants(read=hub)).value == [[], "1"]
