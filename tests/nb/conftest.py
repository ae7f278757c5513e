"""A real ipykernel, driven as a notebook drives it."""

import re
from dataclasses import dataclass, field

import pytest
from jupyter_client.manager import start_new_kernel

ANSI = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class Cell:
    """What running one cell gave. `error` is the traceback as shown, without colours."""

    ok: bool = True
    stdout: str = ""
    stderr: str = ""
    error: str = ""
    result: str | None = None
    displays: list = field(default_factory=list)  # MIME bundles, the result's too
    payloads: list = field(default_factory=list)
    messages: list = field(default_factory=list)

    @property
    def html(self):
        return "\n".join(bundle.get("text/html", "") for bundle in self.displays)

    @property
    def help(self):
        pages = [item["data"]["text/plain"] for item in self.payloads if item["source"] == "page"]
        return ANSI.sub("", "\n".join(pages))

    @property
    def new_cell(self):
        (text,) = [item["text"] for item in self.payloads if item["source"] == "set_next_input"]
        return text

    @property
    def text(self):
        """All the plain text that the cell shows."""
        shown = [bundle.get("text/plain", "") for bundle in self.displays]
        return "\n".join(filter(None, [self.stdout, self.stderr, *shown, self.error]))


class Kernel:
    def __init__(self, folder):
        self.folder = folder
        self.manager, self.client = start_new_kernel(cwd=str(folder), startup_timeout=120)

    def run(self, code, *, check=True, timeout=120):
        """Run a cell. Unless `check` is false, it must succeed."""
        cell = Cell()

        def collect(message):
            kind, content = message["msg_type"], message["content"]
            cell.messages.append(message)
            if kind == "stream":
                setattr(cell, content["name"], getattr(cell, content["name"]) + content["text"])
            elif kind == "error":
                cell.error += ANSI.sub("", "\n".join(content["traceback"]))
            elif kind in ("display_data", "update_display_data", "execute_result"):
                cell.displays.append(content["data"])
                if kind == "execute_result":
                    cell.result = content["data"]["text/plain"]

        reply = self.client.execute_interactive(
            code, output_hook=collect, timeout=timeout, allow_stdin=False, stop_on_error=False
        )["content"]
        cell.ok, cell.payloads = reply["status"] == "ok", reply.get("payload", [])
        assert cell.ok or not check, cell.text
        return cell

    def fails(self, code):
        """Run a cell that must fail."""
        cell = self.run(code, check=False)
        assert not cell.ok, f"the cell succeeded:\n{cell.text}"
        return cell

    def forget(self, folder=None):
        """Drop the names and the session, as a restart would, in a fraction of its time."""
        self.folder = folder or self.folder
        self.run(f"%reset -f\n__import__('os').chdir({str(self.folder)!r})\n%reload_ext kiln_nb")

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel()


@pytest.fixture(scope="module")
def _module_kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(_module_kernel, tmp_path):
    """A kernel in tmp_path with kiln_nb loaded, no names and no project. One process a module."""
    _module_kernel.forget(tmp_path)
    return _module_kernel


@pytest.fixture
def fresh_kernel(tmp_path):
    """A kernel process of the test's own, in tmp_path, with nothing loaded."""
    kernel = Kernel(tmp_path)
    yield kernel
    kernel.close()
