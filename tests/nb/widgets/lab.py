"""A real JupyterLab on loopback, and Chromium pointed at it. The benchmark uses this too."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
# Parts of JupyterLab that no form meets. Each one costs time whenever the page loads.
UNUSED = """
    audio cell-toolbar celltags console csvviewer debugger documentsearch extensionmanager
    fileeditor help htmlviewer hub imageviewer inspector launcher logconsole lsp markdownviewer
    mermaid metadataform pluginmanager running settingeditor statusbar terminal toc tooltip video
"""
SERVER_OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.port=0",
    "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    "--ServerApp.terminals_enabled=False",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
]
PANEL = "jupyterapp.shell.currentWidget"


def chromium():
    """The system's own, or else None for the one that `playwright install chromium` fetches."""
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


class Notebook:
    """One notebook, open in its own tab."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on(
            "console",
            lambda line: "Error setting state" in line.text and self.errors.append(line.text),
        )
        page.goto(url)
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        self.page.wait_for_function(
            f"window.jupyterapp && {PANEL}?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.evaluate("jupyterapp.restored")
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def command(self, name):
        self.page.evaluate("async name => { await jupyterapp.commands.execute(name) }", name)

    def add(self, source):
        return self.page.evaluate(
            f"""source => {{
                const notebook = {PANEL}.content, cells = notebook.model.sharedModel;
                cells.addCell({{cell_type: "code", source, metadata: {{trusted: true}}}});
                return cells.cells.length - 1;
            }}""",
            source,
        )

    def run(self, source):
        """Add a cell at the end, run it, and return its output area."""
        return self.run_again(self.add(source))

    def start(self, source):
        """Add a cell and run it, without waiting for it to end."""
        self.page.evaluate(f"{PANEL}.content.activeCellIndex = {self.add(source)}")
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def run_again(self, index):
        self.page.evaluate(f"{PANEL}.content.activeCellIndex = {index}")
        self.command("notebook:run-cell")
        output = self.page.locator(".jp-CodeCell").nth(index).locator(".jp-OutputArea")
        failed = output.locator("[data-mime-type$='stderr'], [data-mime-type$='error']")
        assert not failed.count(), failed.first.inner_text()
        return output

    def form(self, source):
        form = self.run(source).locator(".kf")
        expect(form).to_be_visible()
        return form

    def sources(self):
        return self.page.evaluate(f"{PANEL}.content.model.sharedModel.cells.map(c => c.source)")

    def clear(self):
        count = len(self.sources())
        self.page.evaluate(f"{PANEL}.content.model.sharedModel.deleteCellRange(1, {count})")

    def reload(self):
        self.command("docmanager:save")
        self.page.reload()
        self._wait_for_kernel()

    def stop_kernel(self):
        self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")

    def restart_kernel(self):
        self.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        self._wait_for_kernel()
        self.run_again(0)

    def ensure_kernel(self):
        if not self.page.evaluate(f"!!{PANEL}.sessionContext.session?.kernel"):
            self.page.evaluate(f"void {PANEL}.sessionContext.changeKernel({{name: 'python3'}})")
            self._wait_for_kernel()
            self.run_again(0)

    def reopen_without_kernel(self):
        self.page.evaluate(f"""async () => {{
            const panel = {PANEL}, path = panel.context.path;
            await panel.context.save();
            panel.dispose();
            const kernelPreference = {{shouldStart: false, shouldReuse: false}};
            await jupyterapp.commands.execute("docmanager:open", {{path, kernelPreference}});
        }}""")


class Lab:
    def __init__(self, root, address, token, context):
        self.root, self.address, self.token, self.context = root, address, token, context
        self._numbers = count()

    def notebook(self):
        name = f"notebook{next(self._numbers)}"
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        cells = [nbformat.v4.new_code_cell("%load_ext kiln_nb")]
        document = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(document, self.root / f"{name}.ipynb")
        url = f"{self.address}lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}"
        notebook = Notebook(self.context.new_page(), url)
        notebook.run_again(0)
        return notebook


@contextmanager
def running_lab(folder, trimmed=False, **browser_options):
    """A `trimmed` one loads sooner, but is not what a benchmark should time."""
    root, token = folder / "root", secrets.token_hex(16)
    root.mkdir(parents=True)
    private = {
        name: str(folder / name.lower())
        for name in (
            *("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"),
            *("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR", "KILN_NB_STATE"),
        )
    }
    for plugin, settings in SETTINGS.items():
        file = folder / f"jupyterlab_settings_dir/@jupyterlab/{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    unused = {f"@jupyterlab/{name}-extension": True for name in UNUSED.split()}
    unused["@jupyterlab/notebook-extension:export"] = True  # It has the server import nbconvert.
    page_config = folder / "jupyter_config_dir/labconfig/page_config.json"
    page_config.parent.mkdir(parents=True)
    page_config.write_text(
        json.dumps({"disabledExtensions": unused if trimmed else {}, "buildCheck": False})
    )
    with open(folder / "server.log", "w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *SERVER_OPTIONS],
            cwd=root,
            env=os.environ | private | {"JUPYTER_TOKEN": token},
            stdout=log,
            stderr=log,
        )
    try:
        with sync_playwright() as playwright:
            flags = QUIET_BROWSER + ["--disable-gpu"] * trimmed  # Emulating one is slow.
            browser = playwright.chromium.launch(executable_path=chromium(), args=flags)
            options = {"viewport": {"width": 1280, "height": 1000}, "reduced_motion": "reduce"}
            options |= browser_options
            context = browser.new_context(**options)
            context.set_default_timeout(PATIENCE_MS)
            expect.set_options(timeout=PATIENCE_MS)
            yield Lab(root, _address_of(server, folder), token, context)
    finally:
        server.terminate()
        server.wait()


def _address_of(server, folder):
    while server.poll() is None:
        with suppress(OSError, ValueError):
            info = (folder / f"jupyter_runtime_dir/jpserver-{server.pid}.json").read_text()
            return json.loads(info)["url"]
        time.sleep(0.05)
    raise RuntimeError(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")
