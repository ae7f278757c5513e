"""Join a Ray cluster, or start one that nothing outside this program can reach."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from kiln_core.base.errors import KilnError
from kiln_core.base.extras import needs_extra
from kiln_core.batch import cores
from kiln_sandbox.cleanup import remove_tree

OBJECT_STORE_BYTES = 256 * 2**20
CONNECT_SECONDS = 10
# Ray asks a cloud's metadata service about any accelerator that it finds. No work here uses one.
NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}

_lock = threading.Lock()
_users = 0
_ours = ExitStack()


class ClusterError(KilnError):
    """The work cannot be done on Ray as asked."""


@contextmanager
def connected(where: str | bool = True) -> Iterator[None]:
    """Hold a connection, so that several runs share one cluster.

    `where` is "HOST:PORT", "auto" for the cluster that this machine is part of, or True: the one
    that this program has joined already, or else a private one. We end only what we started.
    """
    global _users
    with _lock:
        _connect("local" if where is True else where)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _ours.close()


def _connect(address: object) -> None:
    if not isinstance(address, str) or not address:
        raise ClusterError(f'ray is True or an address such as "10.0.0.5:6379", not {address!r}.')
    try:
        import ray
    except ModuleNotFoundError:
        raise ClusterError(needs_extra("ray")) from None

    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in ("local", "auto", joined):
            raise ClusterError(
                f"This program has joined the cluster at {joined}, not {address}. Pass ray=True "
                "to use that one, or call ray.shutdown() first."
            )
        return
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray takes this signal over.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        options: dict[str, Any] = {}
        if address == "local":
            options = NO_ACCELERATORS | {
                "_temp_dir": stack.enter_context(private()),
                "num_cpus": cores(),
                "include_dashboard": False,
                "object_store_memory": OBJECT_STORE_BYTES,
            }
        else:
            _knock(address)
        stack.callback(ray.shutdown, wait_for_processes=True)
        try:
            ray.init(address, **_QUIET, **options)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise ClusterError(f"Ray could not start or join {address}: {error}") from None
        _ours.push(stack.pop_all())


def _knock(address: str) -> None:
    """Ray itself tries a wrong address for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise ClusterError(
            f"{address!r} is not HOST:PORT. Give the address that `ray start --head` printed, "
            "on a machine of that cluster."
        ) from None
    except OSError as error:
        raise ClusterError(
            f"No Ray cluster answers at {address} ({error.strerror or error})."
        ) from None


@contextmanager
def private() -> Iterator[str]:
    """Nodes started inside listen on loopback, ask for a token, and contact nothing.

    Gives the folder for their files. The token matters because a Ray task is not confined: without
    it, any program that can reach loopback could run one.
    """
    from ray._private import node, ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

    with ExitStack() as stack:
        folder = stack.enter_context(_folder())
        stack.callback(reset_auth_token_state)
        variables = {
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        stack.enter_context(environment(variables))
        reset_auth_token_state()
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        # Even with the dashboard and usage statistics off, this process asks three clouds'
        # metadata services where it is, and reports that statistics are off. It has no switch.
        stack.enter_context(patch.object(node.Node, "start_api_server", lambda *_, **__: None))
        yield folder


@contextmanager
def _folder() -> Iterator[str]:
    # Ray's sockets lie in here, and a socket's path may have about 100 bytes.
    short = "/tmp" if os.name == "posix" and len(tempfile.gettempdir()) > 12 else None
    if sys.platform != "linux":
        with tempfile.TemporaryDirectory("", "kiln-", short, True) as folder:
            yield folder
        return
    from kiln_sandbox.linux.roots import new_root

    root, in_use = new_root(short)
    try:
        yield f"{root}/r"  # Ray opens its folder to all users, so that lies inside ours.
    finally:
        remove_tree(root)
        os.close(in_use)


@contextmanager
def environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables for a while, and leave the others alone. None unsets one."""

    def put(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    put(variables)
    try:
        yield
    finally:
        put(before)
