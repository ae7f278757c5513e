"""Join a Ray cluster, or start one that nothing outside this program can reach."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from kiln_core.base.extras import needs_extra
from kiln_core.batch import cores
from kiln_core.cluster.errors import ClusterError
from kiln_core.cluster.private_ray import private

OBJECT_STORE_BYTES = 256 * 2**20
CONNECT_SECONDS = 10
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}

_lock = threading.Lock()
_users = 0
_ours = ExitStack()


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
            options = stack.enter_context(private()) | {
                "num_cpus": cores(),
                "object_store_memory": OBJECT_STORE_BYTES,
            }
        else:
            _require_reachable(address)
        stack.callback(ray.shutdown, wait_for_processes=True)
        try:
            ray.init(address, **_QUIET, **options)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise ClusterError(f"Ray could not start or join {address}: {error}") from None
        _ours.push(stack.pop_all())


def _require_reachable(address: str) -> None:
    """Refuse an address at which nothing answers. Ray itself would try it for many minutes."""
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
