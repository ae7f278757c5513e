"""The panels of an artifact's page and of its form. A new one is listed here to appear on both."""

from kiln_nb.widgets.artifact_page import Panel
from kiln_nb.widgets.panels.access import AccessPanel
from kiln_nb.widgets.panels.dataset import DatasetPanel
from kiln_nb.widgets.panels.episode import CheckPanel, EpisodePanel
from kiln_nb.widgets.panels.model import ModelPanel
from kiln_nb.widgets.panels.scorer_run import ScorerRunPanel
from kiln_nb.widgets.panels.single_run import ToolRunPanel
from kiln_nb.widgets.panels.talk import TalkPanel
from kiln_nb.widgets.panels.tests import TestsPanel

PANELS: dict[str, list[type[Panel]]] = {
    "tool": [ToolRunPanel, ModelPanel, TestsPanel, AccessPanel],
    "scorer": [ScorerRunPanel, DatasetPanel, TestsPanel, AccessPanel],
    "world": [EpisodePanel, TalkPanel, CheckPanel, TestsPanel, AccessPanel],
    "verifier": [EpisodePanel, TalkPanel, CheckPanel, TestsPanel, AccessPanel],
}
