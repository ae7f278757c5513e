"""Do a batch's chunks as Ray tasks. Ray places them, queues them and tries them again.

`joining` finds or starts a cluster, `packing` packs what a runner needs on another machine,
`dispatch` sends chunks, and `ray_worker` is what runs there.
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.cluster.choice import executor_for as executor_for
    from kiln_core.cluster.errors import ClusterError as ClusterError
    from kiln_core.cluster.joining import connected as connected

__all__, __getattr__ = exports(
    __name__, {".choice": "executor_for", ".joining": "connected", ".errors": "ClusterError"}
)
