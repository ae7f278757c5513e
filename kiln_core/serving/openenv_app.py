"""Offer a project's tasks as an OpenEnv environment. Only this file imports `openenv`."""

from functools import partial
from typing import Any

from fastapi import FastAPI
from openenv.core.env_server.http_server import create_fastapi_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.mcp_types import (
    CallToolAction,
    CallToolObservation,
    ListToolsAction,
    ListToolsObservation,
    Tool,
    ToolError,
    ToolErrorType,
)
from openenv.core.env_server.types import ConcurrencyConfig, EnvironmentMetadata, Observation, State
from starlette.responses import JSONResponse

from kiln_core.base.errors import KilnError
from kiln_core.serving.training import ServedTasks, TrainingSession

ENVIRONMENT_NAME = "kiln"


class TaskObservation(Observation):  # type: ignore[misc]
    """What an agent is told at the start of an episode."""

    task: str
    world: str
    system_prompt: str
    prompt: str
    # OpenEnv's MCP client drops the rest of any observation that has a field called "tools".
    available_tools: list[Tool]


class WorldEnvironment(Environment):  # type: ignore[misc]
    """One session. OpenEnv gives each a thread of its own."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, tasks: ServedTasks) -> None:
        super().__init__()
        self._tasks, self._session = tasks, TrainingSession(tasks)
        self._episode_id: str | None = None

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **choice: Any
    ) -> TaskObservation:
        if unknown := choice.keys() - {"task", "split", "index"}:
            raise KilnError(f"reset takes task, or split and index, and seed: not {min(unknown)}.")
        told = self._session.reset(seed, **choice)
        self._episode_id = episode_id
        return TaskObservation(**told, available_tools=self._tools())

    def step(self, action: Any, timeout_s: float | None = None) -> Any:
        if isinstance(action, ListToolsAction):
            return ListToolsObservation(tools=self._tools())
        seen = self._session.call(action.tool_name, action.arguments)
        error = seen.is_error and ToolError(
            error_type=ToolErrorType.EXECUTION_ERROR, message=seen.text
        )
        return CallToolObservation(
            tool_name=action.tool_name,
            result=None if error else seen.text,
            error=error or None,
            done=seen.reward is not None,
            reward=seen.reward,
        )

    def _tools(self) -> list[Tool]:
        return [
            Tool(name=tool.name, description=tool.description, input_schema=tool.parameters_schema)
            for tool in self._session.tools()
        ]

    @property
    def state(self) -> State:
        session = self._session
        return State(episode_id=self._episode_id, step_count=session.step_count, task=session.name)

    def close(self) -> None:
        self._session.close()

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name=ENVIRONMENT_NAME, description="Tasks in kiln-nb worlds.")

    def list_splits(self) -> list[str]:
        return list(self._tasks.splits)

    def list_tasks(self, split: str) -> list[dict[str, Any]]:
        return self.get_task_range(split)

    def num_tasks(self, split: str) -> int:
        return len(self._tasks.names_in(split))

    def get_task(self, split: str, index: int) -> dict[str, Any]:
        return self._tasks.public(self._tasks.choose(None, split, index, None))

    def get_task_range(
        self, split: str, start: int | None = None, stop: int | None = None
    ) -> list[dict[str, Any]]:
        return list(map(self._tasks.public, self._tasks.names_in(split)[start:stop]))


def openenv_app(tasks: ServedTasks, max_sessions: int, idle_seconds: float) -> FastAPI:
    """Make OpenEnv's own app, without its web interface."""
    app: FastAPI = create_fastapi_app(
        partial(WorldEnvironment, tasks),
        CallToolAction,
        CallToolObservation,
        concurrency_config=ConcurrencyConfig(
            max_concurrent_envs=max_sessions, session_timeout=idle_seconds
        ),
        env_name=ENVIRONMENT_NAME,
        mode="simulation",
        reset_observation_cls=TaskObservation,
    )
    app.add_exception_handler(KilnError, lambda _, error: JSONResponse({"detail": str(error)}, 400))
    return app
