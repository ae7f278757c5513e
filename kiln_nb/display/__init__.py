"""Static views of artifacts, results and projects: HTML, and plain text that says the same."""

from kiln_nb.display.card_builder import CardBuilder, show, show_figures
from kiln_nb.display.cards import card, defined_card
from kiln_nb.display.project import project_card
from kiln_nb.display.results import result

__all__ = ["CardBuilder", "card", "defined_card", "project_card", "result", "show", "show_figures"]
