"""Many episodes: a model on chosen tasks, k times each, as one job of the batch engine."""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.rollouts.endpoint import OpenAIEndpoint as OpenAIEndpoint
    from kiln_core.rollouts.report import RolloutReport as RolloutReport
    from kiln_core.rollouts.run import rollout as rollout

__all__, __getattr__ = exports(
    __name__, {".endpoint": "OpenAIEndpoint", ".report": "RolloutReport", ".run": "rollout"}
)
