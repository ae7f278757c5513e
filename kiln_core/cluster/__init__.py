"""Do a batch's chunks as Ray tasks. Ray places them, queues them and tries them again.

`connection` finds or starts a cluster, `luggage` packs what a runner needs on another machine,
`dispatch` sends chunks, and `worker` is what runs there.
"""

from kiln_core.cluster.connection import ClusterError, connected

__all__ = ["ClusterError", "connected"]
