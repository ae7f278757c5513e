"""What confined code cannot reach. Every target is a file, process or socket made here."""

import http.server
import os
import socket
import ssl
import subprocess
import threading

import pytest
import trustme

from kiln_sandbox import Grants, Program
from tests.sandbox.conftest import opened

IMPORTS = "import ctypes, fcntl, os, resource, shutil, socket, sqlite3, subprocess"


def attempt(confined, line, grants=None, **arguments):
    code = f"{IMPORTS}\ndef run({', '.join(arguments)}):\n    return {line}"
    return confined(code, arguments, grants=grants or Grants())


@pytest.fixture
def secret(tmp_path):
    (path := tmp_path / "secret.txt").write_text("private")
    return path


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("open(path).read()", "--allow-read"),
        ("os.listdir(os.path.dirname(path))", "--allow-read"),
        ("subprocess.run(['cat', path], check=True)", "--allow-read"),
        ("os.symlink(path, 'link') or open('link').read()", None),
        ("os.link(path, 'link')", None),
        ("open(path, 'a').write('x')", "--allow-write"),
        ("open(path + '.new', 'w')", "--allow-write"),
        ("sqlite3.connect(path + '.db').execute('create table t (a)')", "--allow-write"),
        ("os.remove(path)", "--allow-write"),
        ("os.rename(path, 'mine')", None),
        ("os.truncate(path, 0)", None),
        ("os.chmod(path, 0o777)", "--allow-write"),
        ("os.symlink(path, 'link') or os.chmod('link', 0o777)", None),
        ("os.utime(path, (0, 0))", "--allow-write"),
        ("os.chown(path, os.getuid(), -1)", None),
        ("os.setxattr(path, 'user.a', b'1')", None),
    ],
)
def test_files_outside_are_out_of_reach(confined, secret, line, flag):
    before = secret.stat()
    outcome = attempt(confined, line, path=str(secret))
    if confined.level != "basic" or "chown" not in line:  # There, it does nothing.
        assert outcome.failure.kind == "exception"
    assert flag is None or f"{flag} {secret.parent}" in outcome.failure.message
    assert "private" not in outcome.stdout
    assert (secret.stat().st_ctime_ns, os.listdir(secret.parent)) == (
        before.st_ctime_ns,
        [secret.name],
    )


@pytest.mark.parametrize(
    "line",
    [
        "open(path, 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.fchmod(os.open(path, os.O_RDONLY), 0o777)",
        "os.utime(os.open(path, os.O_RDONLY), (0, 0))",
    ],
)
def test_a_read_grant_allows_no_change(confined, secret, line):
    grants, before = Grants(read=secret), secret.stat().st_ctime_ns
    assert attempt(confined, "open(path).read()", grants, path=str(secret)).output == "private"
    assert attempt(confined, line, grants, path=str(secret)).failure
    assert secret.stat().st_ctime_ns == before


def test_a_grant_survives_an_editor_replacing_the_file(confined, secret):
    for text in ("one", "two"):
        (new := secret.with_name("new")).write_text(text)
        new.replace(secret)
        outcome = attempt(confined, "open(path).read()", Grants(read=secret), path=str(secret))
        assert outcome.output == text


def test_a_write_grant(confined, secret):
    line = "shutil.copy2(path, path + '.copy') and os.chmod(path, 0o640)"
    assert not attempt(confined, line, Grants(write=secret.parent), path=str(secret)).failure
    assert secret.with_name("secret.txt.copy").stat().st_mtime_ns == secret.stat().st_mtime_ns
    assert secret.stat().st_mode & 0o777 == 0o640


def test_a_program_cannot_change_modes_or_times_outside(confined, secret):
    before = secret.stat().st_ctime_ns
    line = "[subprocess.run([*words, path]).args for words in (['chmod', '0'], ['touch', '-c'])]"
    assert not attempt(confined, line, path=str(secret)).failure
    assert secret.stat().st_ctime_ns == before


def test_sqlite_needs_the_folder_for_its_journal(confined, tmp_path):
    (database := tmp_path / "shop.db").touch()
    line = "sqlite3.connect(path).execute('create table t (a)')"
    failure = attempt(confined, line, Grants(write=database), path=str(database)).failure
    assert failure.message.endswith(f"--allow-write {tmp_path}")


def test_the_checkout_and_the_environment_are_hidden(confined, monkeypatch):
    monkeypatch.setenv("KERNEL_ONLY", "1")
    assert "KERNEL_ONLY" not in attempt(confined, "list(os.environ)").value
    assert attempt(confined, "open(path).read()", path=__file__).failure.type == "PermissionError"
    assert attempt(confined, "os.listdir(path)", path=os.getcwd()).failure.type == "PermissionError"
    assert os.getcwd() not in confined("import sys\ndef run(): return sys.path").value


def test_a_swallowed_refusal_is_still_explained(confined, secret):
    code = "def run(path):\n    try: open(path)\n    except OSError: return 'no file'"
    assert f"--allow-read {secret}" in confined(code, {"path": str(secret)}).refusals[0]


def test_a_relative_path_is_explained(confined, secret, monkeypatch):
    monkeypatch.chdir(secret.parent)
    assert f"--allow-read {secret}" in attempt(confined, "open('secret.txt')").failure.message


@pytest.mark.parametrize(
    "line",
    [
        "os.kill(pid, 15)",
        "os.killpg(pid, 15)",
        "open(f'/proc/{pid}/environ').read()",
        "open(f'/proc/{pid}/mem', 'rb')",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.sched_setaffinity(pid, {0})",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "os.kill(os.getppid(), 0)",
    ],
)
def test_other_processes_are_out_of_reach(confined, line):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
        try:
            assert attempt(confined, line, pid=other.pid).failure.kind == "exception"
            assert other.poll() is None
        finally:
            other.kill()


def test_its_own_children_can_be_signalled(confined):
    line = "(child := subprocess.Popen(['sleep', '9'])).terminate() or child.wait()"
    assert attempt(confined, line).value == -15


@pytest.mark.parametrize(("level", "preload"), [("full", False), ("full", True), ("basic", False)])
def test_calls_cannot_reach_each_other(level, preload):
    program = Program("import os\ndef run(line, **names): return eval(line, {'os': os}, names)")
    with (
        opened(level) as sandbox,
        sandbox.start(program, preload=preload) as first,
        sandbox.start(program, preload=preload) as second,
    ):
        (file := first.scratch / "mine").write_text("1")
        for line in ("open(file).read()", "os.chmod(file, 0)", "os.kill(pid, 9)"):
            outcome = second.call("run", {"line": line, "file": str(file), "pid": first.pid})
            assert outcome.failure.type == "PermissionError"
        assert (
            first.call("run", {"line": "os.chmod('mine', 0o600) or open('mine').read()"}).output
            == "1"
        )


@pytest.mark.parametrize("net", [False, True])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_unix_sockets_are_refused(confined, tmp_path, kind, net):
    for address in (str(tmp_path / "s"), f"\0kiln-test-{os.getpid()}"):
        with socket.socket(socket.AF_UNIX, kind) as server:
            server.bind(address)
            for client in ("socket.socket(1, kind)", "socket.socketpair(1, 2)[0]"):
                line = f"{client}.connect(address)"
                failure = attempt(
                    confined, line, Grants(net=net), kind=int(kind), address=address
                ).failure
                assert failure.type in ("PermissionError", "OSError")


@pytest.fixture(scope="module")
def https(tmp_path_factory):
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello")

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, authority.cert_pem.bytes().decode()
        server.shutdown()


def test_httpx_needs_the_network_granted(confined, https):
    code = """
        import httpx, ssl
        def run(port, authority):
            context = ssl.create_default_context(cadata=authority)
            return httpx.get(f"https://localhost:{port}", verify=context).text
    """
    arguments = dict(zip(("port", "authority"), https, strict=True))
    failure = confined(code, arguments).failure
    assert (failure.type, failure.traceback.count('File "')) == ("ConnectError", 1)
    assert "refused the network (localhost). Allow it with --allow-net" in failure.message
    assert confined(code, arguments, grants=Grants(net=True)).output == "hello"


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_no_socket_without_the_network(confined, kind):
    assert "--allow-net" in attempt(confined, f"socket.socket(type=socket.{kind})").failure.message
