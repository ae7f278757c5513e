"""What work on Ray raises."""

from kiln_core.base.errors import KilnError


class ClusterError(KilnError):
    """The work cannot be done on Ray as asked."""
