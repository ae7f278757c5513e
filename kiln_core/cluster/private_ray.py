"""Keep a local Ray cluster private. This is the only module that uses Ray's private names.

Ray has no public switch for them. If a release renames one, no local cluster is started.
"""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from kiln_core.cluster.errors import ClusterError
from kiln_core.cluster.variables import environment
from kiln_sandbox.cleanup import remove_tree

# Ray asks a cloud's metadata service about any accelerator that it finds. No work here uses one.
NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}


@contextmanager
def private() -> Iterator[dict[str, Any]]:
    """Make the nodes that start inside listen on loopback, ask for a token, and contact nothing.

    It gives the options for `ray.init`. The token matters because a Ray task is not confined:
    without it, any program that can reach loopback could run one.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(_folder())
        try:
            _close_off(stack, folder)
        except (ImportError, AttributeError) as error:
            raise ClusterError(
                f"A private cluster cannot be started with this release of Ray ({error}). Install "
                "ray==2.61.0, or start a cluster yourself and give its address."
            ) from None
        yield NO_ACCELERATORS | {"_temp_dir": folder, "include_dashboard": False}


def _close_off(stack: ExitStack, folder: str) -> None:
    from ray._private import node, ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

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
