"""Run a model on plain questions or in worlds, once or as a whole evaluation.

`conversation` is the one agent loop. `questions` and `episodes` set it up for each kind of task,
`attempts` makes each a row of a batch, and `report` says what became of them.
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.rollouts.endpoint import OpenAIEndpoint as OpenAIEndpoint
    from kiln_core.rollouts.report import RolloutReport as RolloutReport
    from kiln_core.rollouts.run import rollout as rollout
    from kiln_core.rollouts.single import Transcript as Transcript
    from kiln_core.rollouts.single import ask as ask

__all__, __getattr__ = exports(
    __name__,
    {
        ".endpoint": "OpenAIEndpoint",
        ".report": "RolloutReport",
        ".run": "rollout",
        ".single": "Transcript ask",
    },
)
