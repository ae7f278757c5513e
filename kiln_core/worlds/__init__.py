"""Practice worlds for agents, and the verifiers that decide whether a task was done.

Names load on first use: the sandbox imports `inside` from here, and only rollouts need Strands.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.worlds.agent import AgentWorldModelTool as AgentWorldModelTool
    from kiln_core.worlds.changes import Changes as Changes
    from kiln_core.worlds.check import Finding as Finding
    from kiln_core.worlds.check import WorldCheck as WorldCheck
    from kiln_core.worlds.check import check_world as check_world
    from kiln_core.worlds.connection import WorldTool as WorldTool
    from kiln_core.worlds.drafts import draft_verifier as draft_verifier
    from kiln_core.worlds.drafts import draft_world as draft_world
    from kiln_core.worlds.env import AgentWorldModelConfig as AgentWorldModelConfig
    from kiln_core.worlds.env import AgentWorldModelEnv as AgentWorldModelEnv
    from kiln_core.worlds.episode import Episode as Episode
    from kiln_core.worlds.episode import Step as Step
    from kiln_core.worlds.errors import UnknownScenario as UnknownScenario
    from kiln_core.worlds.errors import WorldError as WorldError
    from kiln_core.worlds.errors import WorldFailed as WorldFailed
    from kiln_core.worlds.folder import AwmFolder as AwmFolder
    from kiln_core.worlds.results import RewardResult as RewardResult
    from kiln_core.worlds.results import RolloutResult as RolloutResult
    from kiln_core.worlds.results import TerminationReason as TerminationReason
    from kiln_core.worlds.reward import AgentWorldModelReward as AgentWorldModelReward
    from kiln_core.worlds.scripted import ScriptedModel as ScriptedModel
    from kiln_core.worlds.seeds import read_database as read_database
    from kiln_core.worlds.seeds import seed_from_sql as seed_from_sql
    from kiln_core.worlds.tasks import AgentWorldModelTask as AgentWorldModelTask
    from kiln_core.worlds.tasks import Task as Task
    from kiln_core.worlds.tasks import WorldTask as WorldTask
    from kiln_core.worlds.transfer import Transfer as Transfer
    from kiln_core.worlds.transfer import export_folder as export_folder
    from kiln_core.worlds.transfer import import_folder as import_folder
    from kiln_core.worlds.verdict import Verdict as Verdict

_HOMES = {
    "AgentWorldModelConfig": "env",
    "AgentWorldModelEnv": "env",
    "AgentWorldModelReward": "reward",
    "AgentWorldModelTask": "tasks",
    "AgentWorldModelTool": "agent",
    "AwmFolder": "folder",
    "Changes": "changes",
    "Episode": "episode",
    "Finding": "check",
    "RewardResult": "results",
    "RolloutResult": "results",
    "ScriptedModel": "scripted",
    "Step": "episode",
    "Task": "tasks",
    "TerminationReason": "results",
    "Transfer": "transfer",
    "UnknownScenario": "errors",
    "Verdict": "verdict",
    "WorldCheck": "check",
    "WorldError": "errors",
    "WorldFailed": "errors",
    "WorldTask": "tasks",
    "WorldTool": "connection",
    "check_world": "check",
    "draft_verifier": "drafts",
    "draft_world": "drafts",
    "export_folder": "transfer",
    "import_folder": "transfer",
    "read_database": "seeds",
    "seed_from_sql": "seeds",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
