"""This room holds practice worlds for agents, and the verifiers that judge their tasks.

Names load on first use: a verifier imports `same_changes` from here, and few need Strands.
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.guest.worlds.comparing import same_changes as same_changes
    from kiln_core.store.databases import read_database as read_database
    from kiln_core.worlds.agent import AgentWorldModelTool as AgentWorldModelTool
    from kiln_core.worlds.changes import Changes as Changes
    from kiln_core.worlds.checking.findings import WorldCheck as WorldCheck
    from kiln_core.worlds.checking.findings import WorldFinding as WorldFinding
    from kiln_core.worlds.drafts import draft_verifier as draft_verifier
    from kiln_core.worlds.drafts import draft_world as draft_world
    from kiln_core.worlds.env import AgentWorldModelEnv as AgentWorldModelEnv
    from kiln_core.worlds.episode import Episode as Episode
    from kiln_core.worlds.episode_connection import WorldTool as WorldTool
    from kiln_core.worlds.errors import UnknownScenario as UnknownScenario
    from kiln_core.worlds.errors import WorldError as WorldError
    from kiln_core.worlds.errors import WorldFailed as WorldFailed
    from kiln_core.worlds.folder import AwmFolder as AwmFolder
    from kiln_core.worlds.keeping import confirm_solutions as confirm_solutions
    from kiln_core.worlds.keeping import solved_by as solved_by
    from kiln_core.worlds.results import RewardResult as RewardResult
    from kiln_core.worlds.results import RolloutResult as RolloutResult
    from kiln_core.worlds.results import TerminationReason as TerminationReason
    from kiln_core.worlds.reward import AgentWorldModelReward as AgentWorldModelReward
    from kiln_core.worlds.scripted import ScriptedModel as ScriptedModel
    from kiln_core.worlds.seeds import seed_from_sql as seed_from_sql
    from kiln_core.worlds.settings import AgentWorldModelConfig as AgentWorldModelConfig
    from kiln_core.worlds.steps import Step as Step
    from kiln_core.worlds.tasks import AgentWorldModelTask as AgentWorldModelTask
    from kiln_core.worlds.tasks import Task as Task
    from kiln_core.worlds.tasks import WorldTask as WorldTask
    from kiln_core.worlds.tasks import tasks_of as tasks_of
    from kiln_core.worlds.transfer import Transfer as Transfer
    from kiln_core.worlds.transfer import export_folder as export_folder
    from kiln_core.worlds.transfer import import_folder as import_folder
    from kiln_core.worlds.verdict import Verdict as Verdict
    from kiln_core.worlds.world_check import check_world as check_world

__all__, __getattr__ = exports(
    __name__,
    {
        ".agent": "AgentWorldModelTool",
        ".changes": "Changes",
        ".world_check": "check_world",
        ".checking.findings": "WorldFinding WorldCheck",
        ".keeping": "confirm_solutions solved_by",
        ".episode_connection": "WorldTool",
        ".drafts": "draft_verifier draft_world",
        ".env": "AgentWorldModelEnv",
        ".episode": "Episode",
        ".steps": "Step",
        "kiln_core.guest.worlds.comparing": "same_changes",
        ".errors": "UnknownScenario WorldError WorldFailed",
        ".folder": "AwmFolder",
        ".results": "RewardResult RolloutResult TerminationReason",
        ".reward": "AgentWorldModelReward",
        ".scripted": "ScriptedModel",
        ".seeds": "seed_from_sql",
        "kiln_core.store.databases": "read_database",
        ".settings": "AgentWorldModelConfig",
        ".tasks": "AgentWorldModelTask Task WorldTask tasks_of",
        ".transfer": "Transfer export_folder import_folder",
        ".verdict": "Verdict",
    },
)
