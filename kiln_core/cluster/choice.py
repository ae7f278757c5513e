"""Choose between this machine and Ray, importing nothing of Ray's side unless it is chosen."""

from kiln_core.batch.job import LOCAL, Executor


def executor_for(ray: str | bool | None) -> Executor:
    """Turn the `ray=` argument of a run into its executor."""
    if ray is None or ray is False:
        return LOCAL
    from kiln_core.cluster.dispatch import RayExecutor

    return RayExecutor(ray)
