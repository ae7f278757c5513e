"""A real model server: conda-forge's llama.cpp, with a small open model that can call tools."""

import os
import secrets
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dev import python_of
from systems.environments import CACHE, Unavailable, conda_prefix, need_linux, uv, venv
from systems.launcher import Launcher

FOLDER = CACHE / "llama"
HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONTEXT_TOKENS = 1024
START_SECONDS = 120


def weights() -> Path:
    """Download the model once, and convert it to llama.cpp's format."""
    if not (converted := FOLDER / "model.gguf").exists():
        tools = FOLDER / "converter"
        uv("venv", "--clear", tools)
        uv("pip", "install", "--python", tools, "gguf", "huggingface-hub")
        command = [python_of(tools), HERE / "to_gguf.py", MODEL, FOLDER / "model.part"]
        quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        subprocess.run(command, env=os.environ | quiet, check=True)
        (FOLDER / "model.part").rename(converted)
    return converted


@contextmanager
def llama_cpp(folder: Path) -> Iterator[Launcher]:
    need_linux()
    server = conda_prefix(FOLDER / "server", "llama.cpp") / "bin" / "llama-server"
    python, model, key = venv(), weights(), secrets.token_hex(16)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [server, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--ctx-size", str(CONTEXT_TOKENS), "--parallel", "1", "--api-key", key]
    # The model's own chat template drops the tools.
    command += ["--jinja", "--chat-template-file", HERE / "tool_calls.jinja"]
    log = FOLDER / "server.log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            _wait_until_loaded(process, url := f"http://127.0.0.1:{port}", log)
            access = {"OPENAI_COMPATIBLE_BASE_URL": f"{url}/v1", "OPENAI_COMPATIBLE_API_KEY": key}
            yield Launcher(python, variables=access)
        finally:
            process.kill()


def _wait_until_loaded(process: subprocess.Popen[bytes], url: str, log: Path) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(f"{url}/health", timeout=5).close()
            return
        except OSError:
            time.sleep(0.2)
    raise Unavailable(f"llama-server did not start. See {log}.")
