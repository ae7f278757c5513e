"""Many episodes: a model on chosen tasks, k times each, as one job of the batch engine."""

from kiln_core.rollouts.endpoint import OpenAIEndpoint
from kiln_core.rollouts.report import RolloutReport
from kiln_core.rollouts.run import rollout

__all__ = ["OpenAIEndpoint", "RolloutReport", "rollout"]
